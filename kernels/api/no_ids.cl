// Reads no id or size, so Intel's driver doesn't pass a group's dimensions to the GPU.
kernel void count_items(global uint* count) {
    atomic_inc(count);
}

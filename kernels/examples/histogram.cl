// Adds each byte to the count of its value.
kernel void histogram(global const uchar* bytes, global uint* counts) {
    atomic_inc(&counts[bytes[get_global_id(0)]]);
}

// Kernels for the tests of the CPU device's C API.

global uint counter = 40;

kernel void store(global uint* out, ulong index, uint value) {
    out[index] = value;
}

kernel void global_ids(global uint* out) {
    out[get_global_id(0) - get_global_offset(0)] = get_global_id(0);
}

kernel void load_through(global const ulong* table, global uint* out) {
    *out = *(global const uint*)table[0];
}

kernel void spin(volatile global uint* flag) {
    while (*flag == 0) {
    }
}

kernel void count(uint step) {
    counter += step;
}

__attribute__((reqd_work_group_size(4, 1, 1)))
kernel void reverse(global uint* data, local uint* scratch) {
    scratch[get_local_id(0)] = data[get_global_id(0)];
    barrier(CLK_LOCAL_MEM_FENCE);
    data[get_global_id(0)] = scratch[3 - get_local_id(0)];
}

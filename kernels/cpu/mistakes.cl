// build: -O0 -g -fno-discard-value-names
// Kernels that the CPU device must stop. Its tests know the numbers of these lines.
#pragma OPENCL EXTENSION cl_khr_subgroups : enable

kernel void write_at(global int* data, long index) {
    data[index + get_global_id(0)] = 1;
}

kernel void read_across(global int* first, global int* second) {
    second[0] = first[((ulong)second - (ulong)first) / sizeof(int)];
}

kernel void read_private(global int* out, int index) {
    int before[4] = {0}, table[4] = {1, 2, 3, 4}, after[4] = {0};
    out[0] = table[index] + before[index & 3] + after[index & 3];
}

kernel void write_local(local int* given, int given_index, int own_index) {
    local int own[8];
    given[given_index] = 1;
    own[own_index] = 1;
}

kernel void read_vector(global float* data, int index) {
    data[0] = ((global float4*)(data + index))->w;
}

kernel void count_at(global char* bytes, int offset) {
    atomic_inc((global int*)(bytes + offset));
}

typedef struct {
    int cells[10];
} Row;

kernel void copy_row(global Row* rows) {
    rows[0] = rows[1];
}

kernel void follow(global ulong* table, int index) {
    ((global int*)table[0])[index] = 1;
}

constant int limits[2] = {1, 2};

kernel void write_constant(constant int* given, int own) {
    *(global int*)(ulong)(own ? limits : given) = 1;
}

kernel void leave_early(uint from) {
    if (get_local_id(0) >= from) return;
    barrier(CLK_LOCAL_MEM_FENCE);
}

kernel void two_barriers(uint from) {
    if (get_local_id(0) < from)
        barrier(CLK_LOCAL_MEM_FENCE);
    else
        barrier(CLK_GLOBAL_MEM_FENCE);
}

kernel void split_sub_group(uint from) {
    if (get_local_id(0) < from) sub_group_barrier(CLK_LOCAL_MEM_FENCE);
}

kernel void assume_zero(int value) {
    if (value) __builtin_unreachable();
}

kernel void spin(volatile global int* flags) {
    for (;;) flags[0] = 1;
}

kernel void print_text(global int* status, constant char* text) {
    status[0] = printf("%s", text);
}

kernel void write_two_locals(local char* first, local char* second, int index) {
    first[0] = 1;
    second[index] = 1;
}

// build: -O2 -fno-discard-value-names
// One kernel for each kind of argument and grid.
#pragma OPENCL EXTENSION cl_khr_fp16 : enable

kernel void add(global uint* data, uint amount) {
    data[get_global_id(0)] += amount;
}

kernel void sum(global const uint* a, global const uint* b, global uint* out) {
    size_t i = get_global_id(0);
    out[i] = a[i] + b[i];
}

kernel void scalars(char a, ushort b, int c, ulong d, half e, float f, global float* out) {
    *out = a + b + c + d + (float)e + f;
}

kernel void vectors(float4 a, int3 b, uchar2 c, global float* out) {
    *out = a.x + a.w + b.x + b.z + c.y;
}

typedef struct {
    float scale;
    int shift;
    ulong count;
} Affine;

kernel void affine(Affine map, global float* data) {
    size_t i = get_global_id(0);
    if (i < map.count) {
        data[i] = data[i] * map.scale + map.shift;
    }
}

kernel void is_null(global const uint* maybe, global uint* out) {
    *out = maybe == 0;
}

kernel void reverse_groups(global uint* data, local uint* scratch) {
    size_t i = get_local_id(0);
    scratch[i] = data[get_global_id(0)];
    barrier(CLK_LOCAL_MEM_FENCE);
    data[get_global_id(0)] = scratch[get_local_size(0) - 1 - i];
}

kernel void coordinates(global uint* out) {
    out[get_global_linear_id()] = get_global_id(0) + 100 * get_global_id(1) + 10000 * get_global_id(2);
}

__attribute__((reqd_work_group_size(8, 1, 1))) kernel void group_size_of_eight(global uint* out) {
    out[get_global_id(0)] = get_local_size(0);
}

kernel void add_through_table(global const ulong* table, uint amount) {
    *(global uint*)table[get_global_id(0)] += amount;
}

kernel void poke(global uchar* data, ulong index, uchar value) {
    data[index] = value;
}

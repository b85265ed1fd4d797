// Every kind of parameter that a typed launcher takes.
#pragma OPENCL EXTENSION cl_khr_fp16 : enable

typedef struct { int offset; float scale; } Affine;
typedef uint count_t;

kernel void scalars(char a, ushort b, count_t c, long d, half e, float f, global long* out) {
    out[0] = a; out[1] = b; out[2] = c; out[3] = d; out[4] = e; out[5] = f;
}

kernel void vectors(float3 a, uint2 b, global float3* out) {
    out[get_global_id(0)] = a * (float)(b.x + b.y);
}

kernel void structs(Affine by, global Affine* items) {
    global Affine* item = items + get_global_id(0);
    item->offset += by.offset;
    item->scale *= by.scale;
}

kernel void reverse(local int* scratch, global int* x) {
    size_t i = get_local_id(0);
    scratch[i] = x[i];
    barrier(CLK_LOCAL_MEM_FENCE);
    x[i] = scratch[get_local_size(0) - 1 - i];
}

kernel void widen(global const half* x, global const float* bias, global float* out) {
    size_t i = get_global_id(0);
    out[i] = x[i] + (bias ? bias[i] : 0);
}

kernel void firsts(global const float* global const* table, global float* out) {
    out[get_global_id(0)] = *table[get_global_id(0)];
}

kernel void copy_bytes(global const void* from, global uchar* to) {
    to[get_global_id(0)] = ((global const uchar*)from)[get_global_id(0)];
}

kernel void nothing() {}

// More parameters than a tuple of arguments can have.
#define FIVE(p) int p##1, int p##2, int p##3, int p##4, int p##5
kernel void many(FIVE(a), FIVE(b), FIVE(c), FIVE(d), FIVE(e), global int* out) {
    *out = a1 + c3 + e5;
}

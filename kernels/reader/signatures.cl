// Every kind of parameter and requirement.
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable

typedef struct { char tag; float3 position; short id; } Padded;
typedef struct __attribute__((packed)) { char tag; int value; } Packed;
typedef struct __attribute__((aligned(32))) { int value; } Aligned;
typedef struct { Packed items[3]; long total; } Nested;
typedef union { char bytes[9]; int word; } Union;

// ocloc builds for an A770, which has no `double`.
#ifdef cl_khr_fp64
typedef double real;
#else
typedef float real;
#endif

global int launches;

__attribute__((noinline)) float precisely(float x) { return (float)(x / (real)3 + x); }

kernel void saxpy(float a, global const float *x, global float *y, uint n) {
    size_t i = get_global_id(0);
    if (i < n) y[i] += a * x[i];
}

kernel void scalars(char a, ushort b, int c, ulong d, half e, float3 f, uchar16 g) {}

kernel void structs(Padded a, Packed b, Aligned c, Nested d, Union e) {}

kernel void opaque(read_only image2d_t image, sampler_t sampler, read_only pipe int packets) {}

__attribute__((reqd_work_group_size(8, 4, 2), intel_reqd_sub_group_size(16)))
kernel void grouped(local int *tile) { *tile = launches++; }

kernel void doubles_in_call(global float *x) { *x = precisely(*x); }

kernel void stores_double(global real *x) { *x = 3; }

kernel void halves(global half *x) { x[0] *= x[1]; }

kernel void counts(global long *total) { printf("%ld\n", atom_add(total, 1L)); }

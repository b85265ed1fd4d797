// Kernels whose results the CPU device's tests compare with plain Rust.
#pragma OPENCL EXTENSION cl_khr_fp16 : enable

kernel void positions(global ulong* out) {
    global ulong* mine = out + 11 * get_global_linear_id();
    mine[0] = get_global_id(0);
    mine[1] = get_global_id(1);
    mine[2] = get_global_id(2);
    mine[3] = get_local_linear_id();
    mine[4] = get_group_id(1);
    mine[5] = get_local_id(2);
    mine[6] = get_global_size(1);
    mine[7] = get_num_groups(2);
    mine[8] = get_local_size(0);
    mine[9] = get_global_offset(1);
    mine[10] = get_work_dim();
}

__attribute__((noinline)) ulong wide(uint half_of_it) {
    return upsample(half_of_it, half_of_it);
}

// Every work item leaves its loops at another time, and by another way.
kernel void tangle(global uint* out) {
    uint id = get_global_id(0), a = id, b = 1;
    for (uint i = 0; i < id % 13; i++) {
        if ((a & 3) == 1) {
            a += 5;
            continue;
        }
        for (uint j = 0; j < i; j++) {
            uint swapped = a;
            a = b;
            b = swapped;
            if (a % 7 == 3) break;
            if (b % 31 == 30) goto done;
        }
        switch (wide(a % 5)) {
        case 0: b += 3; break;
        case 0x100000001: b *= 3;
        case 0x300000003: a ^= b; break;
        default: a += i;
        }
    }
done:
    out[id] = a * 1000 + b;
}

// A loop with two entrances.
kernel void irreducible(global uint* out) {
    uint id = get_global_id(0), n = id;
    if (id & 1) goto odd;
    while (n < 500) {
        n += 7;
    odd:
        n = n * 2 + 1;
    }
    out[id] = n;
}

typedef struct {
    char tag;
    long weight;
    short steps[3];
    int3 where;
} Record;

typedef struct __attribute__((packed)) {
    char tag;
    int value;
} Packed;

__attribute__((noinline)) Record advance(Record record, int by) {
    record.steps[by % 3] += by;
    record.where.y *= by;
    return record;
}

kernel void structs(global int* out, Record start, global const Packed* packed) {
    int id = get_global_id(0);
    Record next = advance(start, id);
    out[id] = next.steps[id % 3] + start.steps[id % 3] + next.where.y + (int)next.weight + next.tag +
              packed[id].value;
}

__attribute__((noinline)) int through(int* pointer) {
    return *pointer * 10 + (to_global(pointer) ? 1 : to_local(pointer) ? 2 : to_private(pointer) ? 3 : 0);
}

kernel void generic_pointers(global int* out) {
    local int shared[4];
    int id = get_global_id(0), own = 7;
    out[id] = 5;
    shared[id] = 6;
    int* choices[3] = {out + id, shared + id, &own};
    out[id] = through(choices[id % 3]);
}

constant short primes[5] = {2, 3, 5, 7, 11};
constant short* constant last_prime = &primes[4];
global int total = 100;
global int* global total_pointer = &total;

kernel void program_scope(global int* out, int index) {
    *total_pointer += primes[index] * *last_prime;
    out[0] = total;
}

kernel void vectors(global uint* out, uint4 v, int index) {
    uchar16 bytes = as_uchar16(v);
    uint4 changed = v;
    changed[index] = 9;
    vstore4(as_uint4(bytes.sfedcba9876543210), 0, out);
    vstore4(changed, 1, out);
    vstore4(select(v, changed.wzyx, v > 0x05000000), 2, out);
    vstore3(shuffle(v, (uint4)(index + 1, 7, 0, 0)).xyz, 4, out);
    out[15] = as_ulong2(v)[index & 1] >> 24;
}

kernel void conversions(global int* out, float x, long big) {
    out[0] = convert_int_rte(x);
    out[1] = convert_int_rtp(x);
    out[2] = convert_int_rtn(x);
    out[3] = convert_int(x);
    out[4] = convert_uchar_sat(x);
    out[5] = convert_short_sat(big);
    out[6] = convert_uint_sat(-big);
    out[7] = as_int(convert_float_rtz(big));
    out[8] = as_int(convert_float_rtp(big));
    out[9] = as_ushort((half)x * (half)3);
}

// The GPU that ocloc builds for has no doubles.
#ifdef cl_khr_fp64
kernel void doubles(global int* out, double x) {
    out[0] = as_int(convert_float_rtp(x));
    vstore_half_rtp(x, 2, (global half*)out);
    out[2] = (x * x - 1) / DBL_EPSILON;
}
#endif

kernel void geometry(global float* out, float4 a, float4 b) {
    out[0] = dot(a, b);
    out[1] = length(a * 1e30f);
    out[2] = distance(a, b);
    out[3] = length(a.x - b.z);
    vstore4(cross(a, b), 1, out);
    vstore4(normalize(a), 2, out);
    vstore4(normalize(a * 0.0f), 3, out);
}

kernel void atomics(global int* out) {
    local int in_group;
    int id = get_global_id(0);
    if (get_local_id(0) == 0) in_group = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    atomic_inc(&in_group);
    barrier(CLK_LOCAL_MEM_FENCE);
    atomic_add(out, in_group);
    atomic_min(out + 1, -id);
    atomic_xor(out + 2, id * id);
    global atomic_int* sum = (global atomic_int*)(out + 3);
    int seen = atomic_load(sum);
    while (!atomic_compare_exchange_weak(sum, &seen, seen + 2)) {}
}

kernel void turns(global uint* out, global uint* next) {
    if (get_local_id(0) % 64 == 0) out[atomic_inc(next)] = get_global_id(0) / 64;
}

kernel void uninitialised(global uint* out, int index) {
    local uint shared[4];
    uint own[4];
    own[index] = shared[index] = 1;
    out[2 * get_group_id(0)] = own[index + 1];
    out[2 * get_group_id(0) + 1] = shared[index + 1];
    own[index + 1] = shared[index + 1] = 2;
}

kernel void greet(global int* out, float4 v) {
    out[0] = printf("%s %d: %.1v4hlf %#lx\n", "item", (int)get_global_id(0) - 3, v, 1L << 40);
}

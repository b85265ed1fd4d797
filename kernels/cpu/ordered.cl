// build: -O0 -g -fno-discard-value-names --spirv-max-version=1.4
// The finer points of the optional checks. Where a kernel has `mistake`, it is correct without it.
#pragma OPENCL EXTENSION cl_khr_subgroups : enable

// The group that finishes last adds up what all the groups wrote.
kernel void last_group_sums(global uint* parts, global uint* done, uint mistake) {
    local bool is_last;
    parts[get_global_id(0) + 1] = 1;
    if (!mistake) barrier(CLK_GLOBAL_MEM_FENCE);
    if (get_local_id(0) == 0) is_last = atomic_inc(done) == get_num_groups(0) - 1;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (is_last && get_local_id(0) == 1) {
        for (size_t index = 1; index <= get_global_size(0); index++) parts[0] += parts[index];
        *done = 0;
    }
}

kernel void locked_count(global uint* count, global atomic_uint* lock, uint mistake) {
    if (get_local_id(0) != 0) return;
    while (atomic_exchange_explicit(lock, 1, memory_order_acquire)) {}
    *count += 1;
    if (mistake)
        atomic_store_explicit(lock, 0, memory_order_relaxed);
    else
        atomic_store_explicit(lock, 0, memory_order_release);
}

kernel void sub_group_exchange(global uint* out, global uint* unused, uint distance) {
    local uint tile[32];
    tile[get_local_id(0)] = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int step = 0; step < 2; step++) {
        tile[get_local_id(0)] += 1;
        sub_group_barrier(CLK_LOCAL_MEM_FENCE);
        out[get_global_id(0)] = tile[get_local_id(0) ^ distance];
        sub_group_barrier(CLK_LOCAL_MEM_FENCE);
    }
}

// A compare-and-exchange that fails is only a read.
kernel void failed_exchange(global uint* out, global uint* cell, uint mistake) {
    out[get_global_id(0)] = *cell;
    atomic_cmpxchg(cell, mistake ? 0 : 5, 1);
}

kernel void shift_left(global uint* out, global const uint* in, uint distance) {
    out[get_global_id(0)] = in[get_global_id(0) + distance];
}

kernel void unset_variable(global uint* out, global uint* unused, uint mistake) {
    uint total;
    if (!mistake) total = 0;
    out[get_global_id(0)] = total + 1;
}

// Nothing here depends on the bits that were never set, unless `mask` lets them through.
kernel void masked(global uint* out, global uint* unused, uint mask) {
    uint word, never;
    word = word & ~0xFF00u | 0x1200;
    uint4 vector;
    vector.y = word >> 8 & (0xFF | mask);
    out[get_global_id(0)] = select(vector.y, never * 3, (uint)(get_global_id(0) > 999));
}

kernel void shuffled(global uint* out, global uint* unused, uint source) {
    uint value;
    if (get_sub_group_local_id() == 0) value = 5;
    out[get_global_id(0)] = sub_group_broadcast_first(value) + sub_group_shuffle(value, source);
}

kernel void reduced(global uint* out, global uint* unused, uint mistake) {
    uint value;
    if (get_local_id(0) != 70 || !mistake) value = 1;
    uint total = work_group_reduce_add(value);
    if (get_local_id(0) == 0) out[get_group_id(0)] = total;
}

uint __attribute__((noinline)) from_scratch(uint set) {
    uint scratch[2];
    if (set) scratch[set] = 1;
    return scratch[1];
}

// The second call must not find what the first one left on the stack.
kernel void stale_stack(global uint* out, global uint* unused, uint mistake) {
    out[get_global_id(0)] = from_scratch(1) + from_scratch(!mistake);
}

// One copy fills the even elements of the output, while the work items fill the odd ones.
kernel void interleaved(global uint* out, global uint* in, uint mistake) {
    local uint tile[2][32];
    event_t copies[2];
    copies[0] = async_work_group_copy(tile[0], in, 16, 0);
    async_work_group_copy(tile[0] + 16, in + 16, 16, copies[0]);
    copies[1] = async_work_group_copy(tile[1], in, 32, 0);
    wait_group_events(1, copies + (mistake == 1 ? get_local_id(0) % 2 : 0));
    if (mistake != 2 || get_local_id(0) < 8)
        async_work_group_strided_copy(out, tile[0], 32, 2, copies[1]);
    out[2 * get_local_id(0) + (mistake != 3)] = 1;
    if (mistake == 4) in[get_local_id(0)] = 9;
    copies[0] = copies[1];
    wait_group_events(2, copies);
    if (mistake == 5) wait_group_events(1, copies);
}

// Only the first exchange succeeds, so its work item may read the result.
kernel void one_winner(global uint* out, global uint* cell, uint mistake) {
    if (atomic_cmpxchg(cell, 0, 7) == 0 || mistake) out[get_global_id(0)] = *cell;
}

// Every group increments `out[0]`, or else an element of its own, between atomics on local memory.
kernel void local_atomics(global uint* out, global uint* unused, uint mistake) {
    local uint count;
    if (get_local_id(0) == 0) count = 0;
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
    atomic_inc(&count);
    if (get_local_id(0) == 0) out[mistake ? 0 : get_group_id(0)] += 1;
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
    atomic_inc(&count);
}

// The last work item of each group reports to a global counter, and the last of those adds up.
kernel void two_counters(global uint* out, global uint* parts, uint mistake) {
    local uint count;
    if (get_local_id(0) == 0) count = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    parts[get_global_id(0)] = 1;
    if (!mistake) mem_fence(CLK_GLOBAL_MEM_FENCE);
    if (atomic_inc(&count) != get_local_size(0) - 1) return;
    mem_fence(CLK_GLOBAL_MEM_FENCE);
    if (atomic_inc(out + 1) != get_num_groups(0) - 1) return;
    for (uint i = 0; i < get_global_size(0); i++) out[0] += parts[i];
}

// The even cases are decided by initialised bits, and the odd ones are not.
kernel void partly_set(global uint* out, global uint* zero, uint which) {
    uint never;
    uint field = never & 0xF0;
    switch (which) {
    case 0: *out = field != 0x31; break;
    case 1: *out = field == 0x30; break;
    case 2: *out = field + 0x10 != 0x31; break;
    case 3: *out = field + 0x10 != 0x30; break;
    case 4: *out = (int)(never & 0x800000F1) < 0x100; break;
    case 5: *out = (int)(never & 0x800000F0) > 0x10; break;
    case 6: *out = as_uint(-fabs(as_float(never << 16))) >> 31; break;
    case 7: *out = as_float(never << 16) > 0.5f; break;
    case 8: *out = never * *zero + 1; break;
    case 9: *out = never * (*zero + 2); break;
    }
}

// Each work item writes a word, and then writes one byte of it. `mistake` moves that byte to
// another work item's word.
kernel void word_then_byte(global uint* out, global uint* unused, uint mistake) {
    size_t id = get_global_id(0), word = id * 613 % 4096;
    ((volatile global uint*)out)[word] = 0x101;
    ((volatile global uchar*)out)[4 * (id == 4095 ? word ^ mistake : word)] = id == 4095 ? 3 : 2;
}

// Each work item reads a word, and then the last one writes a byte, which `mistake` moves likewise.
kernel void read_then_byte(global uint* out, global uint* unused, uint mistake) {
    size_t id = get_global_id(0);
    unused[id] = ((volatile global uint*)out)[id];
    if (id == 63) ((volatile global uchar*)out)[4 * (id ^ mistake)] = 2;
}

// All the work items store the same values, in two sizes.
kernel void same_values(global uint* out, global uint* unused, uint mistake) {
    size_t id = get_global_id(0), word = id * 613 % 4096;
    if (id % 1000 == 999) ((global ushort*)out)[2 * word] = 7 + mistake;
    else out[word] = 7;
}

// build: -O2 --spirv-ext=+SPV_INTEL_subgroups
// Kernels whose work items work together.
#pragma OPENCL EXTENSION cl_khr_subgroups : enable

// clang declares Intel's functions only in its full header.
#define INTEL __attribute__((overloadable, convergent))
uint INTEL intel_sub_group_shuffle(uint, uint);
uint INTEL intel_sub_group_shuffle_xor(uint, uint);
uint INTEL intel_sub_group_shuffle_down(uint, uint, uint);
uint INTEL intel_sub_group_shuffle_up(uint, uint, uint);
uint2 INTEL intel_sub_group_block_read2(const global uint*);
void INTEL intel_sub_group_block_write2(global uint*, uint2);

__attribute__((noinline)) void fold(local uint* partial, uint distance) {
    uint id = get_local_id(0);
    barrier(CLK_LOCAL_MEM_FENCE);
    if (id < distance) partial[id] += partial[id + distance];
}

kernel void tree_sum(global uint* out, local uint* partial) {
    partial[get_local_id(0)] = get_global_id(0);
    for (uint distance = get_local_size(0) / 2; distance > 0; distance /= 2) fold(partial, distance);
    if (get_local_id(0) == 0) out[get_group_id(0)] = partial[0];
}

kernel void work_group(global int* out) {
    int id = get_global_id(0);
    out += 6 * id;
    out[0] = work_group_reduce_add(id);
    out[1] = work_group_scan_inclusive_add(id);
    out[2] = work_group_scan_exclusive_min(-id);
    out[3] = work_group_broadcast(id, 70);
    out[4] = work_group_reduce_max((float)id);
    out[5] = (work_group_any(id == 99) ? 2 : 0) + (work_group_all(id > 0) ? 1 : 0);
}

// The reduction is right only if the work items have met again after the loop.
kernel void sub_group(global uint* out) {
    uint id = get_global_id(0), steps = 0;
    for (uint n = id + 1; n != 1; n = n & 1 ? 3 * n + 1 : n / 2) steps++;
    sub_group_barrier(CLK_LOCAL_MEM_FENCE);
    out += 6 * id;
    out[0] = sub_group_reduce_add(steps);
    out[1] = sub_group_scan_exclusive_add(id);
    out[2] = sub_group_broadcast(id, 3);
    out[3] = get_sub_group_size();
    out[4] = get_sub_group_id() * 100 + get_sub_group_local_id();
    out[5] = get_num_sub_groups() * 100 + get_max_sub_group_size();
}

__attribute__((intel_reqd_sub_group_size(8), reqd_work_group_size(16, 1, 1)))
kernel void shuffles(global uint* out) {
    uint id = get_global_id(0);
    out += 4 * id;
    out[0] = intel_sub_group_shuffle(id, 7 - get_sub_group_local_id());
    out[1] = intel_sub_group_shuffle_xor(id, 1);
    out[2] = intel_sub_group_shuffle_down(id, id + 100, 3);
    out[3] = intel_sub_group_shuffle_up(id + 100, id, 3);
}

__attribute__((intel_reqd_sub_group_size(8)))
kernel void blocks(global uint* out, global const uint* in) {
    uint start = 16 * get_sub_group_id();
    intel_sub_group_block_write2(out + start, intel_sub_group_block_read2(in + start).yx);
}

kernel void staged(global uint* out, global const uint* in) {
    local uint stage[100];
    event_t event = async_work_group_strided_copy(stage, in, 100, 2, 0);
    wait_group_events(1, &event);
    stage[get_local_id(0)] += 1;
    barrier(CLK_LOCAL_MEM_FENCE);
    event = async_work_group_copy(out, stage, 100, 0);
    wait_group_events(1, &event);
}

// build: -O2 --spirv-max-version=1.4
// The sub-group operations that only some of the work items need reach.

kernel void odd_ones(global uint* out) {
    uint id = get_global_id(0);
    if (id % 2 == 0) return;
    out += 8 * (id / 2);
    out[0] = sub_group_elect();
    out[1] = sub_group_broadcast_first(id);
    out[2] = sub_group_ballot(id % 4 == 1).x;
    out[3] = 2 * sub_group_non_uniform_any(id == 3) + sub_group_non_uniform_all(id > 3);
    out[4] = sub_group_non_uniform_all_equal((float)(id / 20));
    out[5] = sub_group_non_uniform_scan_inclusive_mul(id % 4);
    out[6] = sub_group_non_uniform_reduce_and(id);
    out[7] = sub_group_shuffle_xor(id, 2);
}

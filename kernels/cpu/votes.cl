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

// Every fourth work item stays away, and the others of lanes 2 to 13 vote unless they lead a quad.
kernel void ballots(global uint* all) {
    uint id = get_global_id(0), lane = get_sub_group_local_id();
    if (id % 4 == 3) return;
    global uint* out = all + 13 * id;
    uint4 votes = sub_group_ballot(lane >= 2 && lane <= 13 && lane % 4 != 0);
    out[0] = sub_group_clustered_reduce_add(id, 4);
    out[1] = sub_group_clustered_reduce_max(id, 8);
    out[2] = sub_group_inverse_ballot(votes);
    out[3] = sub_group_ballot_bit_extract(votes, 5);
    // Bits beyond the sub-group's size don't count.
    votes |= (uint4)(0x10000, 1, 1, 1);
    out[4] = sub_group_ballot_bit_count(votes);
    out[5] = sub_group_ballot_inclusive_scan(votes);
    out[6] = sub_group_ballot_exclusive_scan(votes);
    out[7] = 100 * sub_group_ballot_find_lsb(votes) + sub_group_ballot_find_msb(votes);
    out[8] = get_sub_group_eq_mask().x;
    out[9] = get_sub_group_ge_mask().x;
    out[10] = get_sub_group_gt_mask().x;
    out[11] = get_sub_group_le_mask().x;
    out[12] = get_sub_group_lt_mask().x;
}

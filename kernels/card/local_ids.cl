// With sub-groups of 16, a B580 needs 12 bytes for the local ids of each work item.
__attribute__((intel_reqd_sub_group_size(16))) kernel void local_ids(global uint* out) {
    out[get_global_linear_id()] = get_local_id(0) + 100 * get_local_id(1) + 10000 * get_local_id(2);
}

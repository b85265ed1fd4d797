// Adds the number of groups, as the kernel sees it, to `out`. The kernel reads little else, so that
// Intel's compiler puts these numbers into the launch command itself.
kernel void add_grid_size(global uint* out) {
    if (get_group_id(0) + get_group_id(1) + get_local_id(0) != 0) return;
    out[0] += get_num_groups(0);
    out[1] += get_num_groups(1);
    out[2] += get_num_groups(2);
}

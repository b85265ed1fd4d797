// Adds the size of the grid, as the kernel sees it, to `out`.
kernel void add_grid_size(global uint* out) {
    if (get_global_id(0) + get_global_id(1) + get_global_id(2) != 0) return;
    out[0] += get_num_groups(0);
    out[1] += get_num_groups(1);
    out[2] += get_global_size(0);
}

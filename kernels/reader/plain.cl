// A module that needs nothing special, though it comes close.
constant float weights[2] = {0.25f, 0.75f};

kernel void blend(global const half *x, global float *y) {
    local float tile[2];
    size_t i = get_local_id(0) & 1;
    tile[i] = vload_half(i, x) * weights[i];
    barrier(CLK_LOCAL_MEM_FENCE);
    *y = tile[0] + tile[1];
}

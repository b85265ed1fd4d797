// build: -O2 -cl-kernel-arg-info --preserve-ocl-kernel-arg-type-metadata-through-string
// c = a * b, for square matrices whose size is the grid's.

#define TILE 16

kernel void naive(global const float* a, global const float* b, global float* c) {
    uint column = get_global_id(0), row = get_global_id(1), n = get_global_size(0);
    float sum = 0;
    for (uint k = 0; k < n; k++) sum += a[row * n + k] * b[k * n + column];
    c[row * n + column] = sum;
}

// A group loads each pair of tiles into local memory once, and reads them TILE times from there.
__attribute__((reqd_work_group_size(TILE, TILE, 1)))
kernel void tiled(global const float* a, global const float* b, global float* c) {
    local float a_tile[TILE][TILE], b_tile[TILE][TILE];
    uint column = get_global_id(0), row = get_global_id(1), n = get_global_size(0);
    uint x = get_local_id(0), y = get_local_id(1);
    float sum = 0;
    for (uint start = 0; start < n; start += TILE) {
        a_tile[y][x] = a[row * n + start + x];
        b_tile[y][x] = b[(start + y) * n + column];
        barrier(CLK_LOCAL_MEM_FENCE);
        for (uint k = 0; k < TILE; k++) sum += a_tile[y][k] * b_tile[k][x];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    c[row * n + column] = sum;
}

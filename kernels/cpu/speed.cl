// What `cargo xtask bench cpu` times. Each kernel takes an output, two inputs and a number.

kernel void saxpy(global float* out, global const float* x, global const float* y, uint n) {
    size_t i = get_global_id(0);
    if (i < n) out[i] = 3 * x[i] + y[i];
}

#define TILE 16

kernel void matmul(global float* out, global const float* a, global const float* b, uint n) {
    local float a_tile[TILE][TILE], b_tile[TILE][TILE];
    size_t column = get_global_id(0), row = get_global_id(1);
    size_t x = get_local_id(0), y = get_local_id(1);
    float sum = 0;
    for (uint start = 0; start < n; start += TILE) {
        a_tile[y][x] = a[row * n + start + x];
        b_tile[y][x] = b[(start + y) * n + column];
        barrier(CLK_LOCAL_MEM_FENCE);
        for (uint k = 0; k < TILE; k++) sum += a_tile[y][k] * b_tile[k][x];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    out[row * n + column] = sum;
}

kernel void reduction(global float* out, global const float* x, global const float* y, uint n) {
    local float partial[256];
    size_t i = get_global_id(0), id = get_local_id(0);
    partial[id] = i < n ? x[i] * y[i] : 0;
    for (size_t distance = 128; distance > 0; distance /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (id < distance) partial[id] += partial[id + distance];
    }
    if (id == 0) out[get_group_id(0)] = partial[0];
}

// Without fused operations, every device counts the same steps.
#pragma OPENCL FP_CONTRACT OFF

kernel void mandelbrot(global float* out, global const float* xs, global const float* ys, uint limit) {
    size_t column = get_global_id(0), row = get_global_id(1);
    float cx = xs[column], cy = ys[row], x = 0, y = 0;
    uint steps = 0;
    for (; steps < limit && x * x + y * y <= 4; steps++) {
        float next = x * x - y * y + cx;
        y = 2 * x * y + cy;
        x = next;
    }
    out[row * get_global_size(0) + column] = steps;
}

// These only scatter writes, which is the worst case for the optional checks. Each work item writes
// the bits of its id to a different one of the `n` elements, and `n` is 2²⁰.

kernel void transpose(global float* out, global const float* a, global const float* b, uint n) {
    uint i = get_global_id(0);
    out[i % 1024 * 1024 + i / 1024] = as_float(i);
}

kernel void stride(global float* out, global const float* a, global const float* b, uint n) {
    uint i = get_global_id(0);
    out[i * 40503 & (n - 1)] = as_float(i);
}

kernel void hash(global float* out, global const float* a, global const float* b, uint n) {
    uint i = get_global_id(0), x = i * 0x9e3779b1 & (n - 1);
    out[(x ^ x >> 10) * 0x85ebca6b & (n - 1)] = as_float(i);
}

// build: -O2 -cl-kernel-arg-info --preserve-ocl-kernel-arg-type-metadata-through-string

// Round as plain Rust does, with no fused multiply-add.
#pragma OPENCL FP_CONTRACT OFF

// The steps that each pixel's orbit takes to escape, up to `limit`.
kernel void escape_times(float2 corner, float pixel, uchar limit, global uchar* times) {
    size_t column = get_global_id(0), row = get_global_id(1);
    float cx = corner.x + column * pixel, cy = corner.y + row * pixel;
    float x = 0, y = 0;
    uint steps = 0;
    for (; steps < limit && x * x + y * y <= 4; steps++) {
        float next_x = x * x - y * y + cx;
        y = 2 * x * y + cy;
        x = next_x;
    }
    times[row * get_global_size(0) + column] = steps;
}

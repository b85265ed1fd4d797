// build: -O2 -cl-kernel-arg-info --preserve-ocl-kernel-arg-type-metadata-through-string

// The squared distance from `query` to each row of `rows`.
kernel void distances(global const float* rows, global const float* query, uint width,
                      global float* out) {
    size_t row = get_global_id(0);
    float sum = 0;
    for (uint i = 0; i < width; i++) {
        float difference = rows[row * width + i] - query[i];
        sum += difference * difference;
    }
    out[row] = sum;
}

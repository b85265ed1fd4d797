// What `ze doctor` and `ze selftest` launch. Every result is exact, on any device.

kernel void scale_add(float a, global const float *x, global float *y) {
    size_t i = get_global_id(0);
    y[i] += a * x[i];
}

// The group size is a power of two.
kernel void group_sums(global const uint *x, global uint *sums, local uint *partial) {
    size_t i = get_local_id(0);
    partial[i] = x[get_global_id(0)];
    for (size_t stride = get_local_size(0) / 2; stride > 0; stride /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (i < stride)
            partial[i] += partial[i + stride];
    }
    if (i == 0)
        sums[get_group_id(0)] = partial[0];
}

kernel void count(global uint *counter) {
    *counter += 1;
}

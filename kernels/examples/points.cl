// build: -O2 -cl-kernel-arg-info --preserve-ocl-kernel-arg-type-metadata-through-string
// Those flags keep the parameters' names and signs, which typed launchers then have too.

typedef struct {
    float scale;
    float shift[2];
} Transform;

kernel void transform(Transform by, global float2* points) {
    size_t i = get_global_id(0);
    points[i] = by.scale * points[i] + (float2)(by.shift[0], by.shift[1]);
}

// Counts the points in a circle. Each group adds up its own in local memory first.
kernel void count_within(global const float2* points, float2 centre, float radius,
                         local uint* hits, global uint* total) {
    size_t me = get_local_id(0);
    float2 offset = points[get_global_id(0)] - centre;
    hits[me] = dot(offset, offset) < radius * radius;
    for (size_t step = get_local_size(0) / 2; step > 0; step /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (me < step) hits[me] += hits[me + step];
    }
    if (me == 0) atomic_add(total, hits[0]);
}

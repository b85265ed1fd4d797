// build: -O2 -cl-kernel-arg-info --preserve-ocl-kernel-arg-type-metadata-through-string
// The steps of a decoder-only transformer. Weights are `half`, and all arithmetic is `float`.

kernel void embed(global const half* row, global float* out) {
    size_t i = get_global_id(0);
    out[i] = vload_half(i, row);
}

// out = x / its root mean square * gain. It runs as one group.
kernel void rms_norm(global const half* gain, global const float* x, local float* squares,
                     global float* out) {
    size_t i = get_local_id(0), n = get_local_size(0);
    squares[i] = x[i] * x[i];
    for (size_t step = n / 2; step > 0; step /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (i < step) squares[i] += squares[i + step];
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    out[i] = x[i] * rsqrt(squares[0] / n + 1e-5f) * vload_half(i, gain);
}

// out = matrix * x, a work item a row.
kernel void project(global const half* matrix, global const float* x, uint width,
                    global float* out) {
    size_t row = get_global_id(0);
    float sum = 0;
    for (uint i = 0; i < width; i++) sum += vload_half(row * width + i, matrix) * x[i];
    out[row] = sum;
}

// Rotary position embedding, over [pairs in a head, heads].
kernel void rotate_pairs(uint position, global float* x) {
    size_t pair = get_global_id(0), pairs = get_global_size(0);
    size_t i = 2 * (get_global_id(1) * pairs + pair);
    float angle = position * pow(10000.0f, -(float)pair / pairs);
    float a = x[i], b = x[i + 1];
    x[i] = a * cos(angle) - b * sin(angle);
    x[i + 1] = a * sin(angle) + b * cos(angle);
}

// How well each head's query matches each key, over [positions, heads].
kernel void score(global const float* query, global const float* keys, uint head_size,
                  global float* scores) {
    size_t position = get_global_id(0), head = get_global_id(1);
    global const float* key = keys + (position * get_global_size(1) + head) * head_size;
    float sum = 0;
    for (uint i = 0; i < head_size; i++) sum += query[head * head_size + i] * key[i];
    scores[head * get_global_size(0) + position] = sum * rsqrt((float)head_size);
}

// Turns each row into probabilities, a work item a row.
kernel void softmax(uint width, global float* rows) {
    global float* row = rows + get_global_id(0) * width;
    float most = -INFINITY, sum = 0;
    for (uint i = 0; i < width; i++) most = fmax(most, row[i]);
    for (uint i = 0; i < width; i++) sum += row[i] = exp(row[i] - most);
    for (uint i = 0; i < width; i++) row[i] /= sum;
}

// Each head's weighted mean of the values, over [elements in a head, heads].
kernel void blend(global const float* scores, global const float* values, uint positions,
                  global float* out) {
    size_t head = get_global_id(1), width = get_global_size(0) * get_global_size(1);
    size_t i = head * get_global_size(0) + get_global_id(0);
    float sum = 0;
    for (uint p = 0; p < positions; p++) sum += scores[head * positions + p] * values[p * width + i];
    out[i] = sum;
}

// x *= silu(gate)
kernel void swiglu(global const float* gate, global float* x) {
    size_t i = get_global_id(0);
    x[i] *= gate[i] / (1 + exp(-gate[i]));
}

// x += change
kernel void add(global const float* change, global float* x) {
    size_t i = get_global_id(0);
    x[i] += change[i];
}

// build: -O0 -g -fno-discard-value-names
// Kernels for groups of 128 that are correct unless `plant` is set. Then the last group makes one
// mistake, which only an optional check finds. They are OpenCL C 1.2, so Oclgrind runs them too.

#define SIZE 128
#define PARAMETERS global float* out, global const float* in, global float* spare, uint plant
#define MISTAKE (plant && get_group_id(0) == get_num_groups(0) - 1)
#define ID get_global_id(0)
#define OWN get_local_id(0)

kernel void local_read_after_write(PARAMETERS) {
    local float tile[SIZE];
    tile[OWN] = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    tile[OWN] = in[ID];
    if (!MISTAKE) barrier(CLK_LOCAL_MEM_FENCE);
    out[ID] = tile[OWN ^ 1];
}

kernel void local_write_after_read(PARAMETERS) {
    local float tile[SIZE];
    float sum = 0;
    for (int step = 0; step < 4; step++) {
        tile[OWN] = in[ID] + step;
        barrier(CLK_LOCAL_MEM_FENCE);
        sum += tile[SIZE - 1 - OWN];
        if (!MISTAKE) barrier(CLK_LOCAL_MEM_FENCE);
    }
    out[ID] = sum;
}

kernel void local_two_writes(PARAMETERS) {
    local float winner;
    winner = MISTAKE ? OWN : 7;
    barrier(CLK_LOCAL_MEM_FENCE);
    out[ID] = winner;
}

kernel void local_bytes(PARAMETERS) {
    local uint words[SIZE / 4];
    local uchar* bytes = (local uchar*)words;
    if (OWN < SIZE / 4) words[OWN] = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    bytes[OWN] = OWN;
    out[ID] = MISTAKE && OWN == 5 ? words[1] : bytes[OWN];
}

// The last steps of a reduction rely on neighbouring work items running in lockstep.
kernel void local_lockstep(PARAMETERS) {
    local float partial[SIZE];
    partial[OWN] = in[ID];
    for (uint distance = SIZE / 2; distance > 0; distance /= 2) {
        if (distance > 2 || !MISTAKE) barrier(CLK_LOCAL_MEM_FENCE);
        if (OWN < distance) partial[OWN] += partial[OWN + distance];
    }
    if (OWN == 0) out[ID] = partial[0];
}

kernel void local_wrong_fence(PARAMETERS) {
    local float tile[SIZE];
    tile[OWN] = in[ID];
    barrier(CLK_GLOBAL_MEM_FENCE);
    if (!MISTAKE) barrier(CLK_LOCAL_MEM_FENCE);
    out[ID] = tile[SIZE - 1 - OWN];
}

kernel void local_atomic_after_write(PARAMETERS) {
    local int count;
    if (OWN == 0) count = 0;
    if (!MISTAKE) barrier(CLK_LOCAL_MEM_FENCE);
    atomic_inc(&count);
    barrier(CLK_LOCAL_MEM_FENCE);
    out[ID] = count;
}

kernel void global_increment(PARAMETERS) {
    spare[MISTAKE ? ID - OWN : ID] += in[ID];
}

kernel void global_wrong_fence(PARAMETERS) {
    spare[ID] = in[ID];
    barrier(CLK_LOCAL_MEM_FENCE);
    if (!MISTAKE) barrier(CLK_GLOBAL_MEM_FENCE);
    out[ID] = spare[ID ^ 64];
}

kernel void global_other_group(PARAMETERS) {
    spare[ID] = in[ID];
    barrier(CLK_GLOBAL_MEM_FENCE);
    out[ID] = spare[MISTAKE ? OWN : ID ^ 1];
}

// The group that writes has read the element too, which must not hide another group's read.
kernel void global_hidden_read(PARAMETERS) {
    size_t last = get_global_size(0) - 1;
    out[ID] = spare[plant || get_group_id(0) == get_num_groups(0) - 1 ? last : ID];
    barrier(CLK_GLOBAL_MEM_FENCE);
    if (ID == last) spare[last] = -1;
}

kernel void global_read_of_atomic(PARAMETERS) {
    global int* count = (global int*)spare;
    atomic_inc(count);
    out[ID] = MISTAKE && OWN == SIZE - 1 ? *count : 0;
}

kernel void unset_local(PARAMETERS) {
    local float tile[SIZE];
    if (OWN < SIZE - 1 || !MISTAKE) tile[OWN] = in[ID];
    barrier(CLK_LOCAL_MEM_FENCE);
    out[ID] = 2 * tile[SIZE - 1 - OWN];
}

kernel void unset_private(PARAMETERS) {
    float row[8];
    for (uint index = MISTAKE ? 1 : 0; index < 8; index++) row[index] = in[ID] + index;
    out[ID] = row[OWN % 8];
}

kernel void unset_address(PARAMETERS) {
    local uint indices[SIZE];
    if (OWN > 0 || !MISTAKE) indices[OWN] = OWN;
    barrier(CLK_LOCAL_MEM_FENCE);
    out[ID] = in[indices[OWN ^ 1] % SIZE];
}

kernel void unset_branch(PARAMETERS) {
    local uint flags[SIZE];
    if (OWN > 0 || !MISTAKE) flags[OWN] = OWN;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (flags[OWN ^ 1] == 42) out[ID] = 1;
}

typedef struct {
    char small;
    int large;
    char last;
} Padded;

kernel void unset_member(PARAMETERS) {
    local Padded all[SIZE];
    all[OWN].small = all[OWN].last = 1;
    if (!MISTAKE) all[OWN].large = OWN;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (OWN % 4 == 0) *(global Padded*)(out + ID) = all[OWN + 1];
}

kernel void copy_never_waits(PARAMETERS) {
    local float tile[SIZE];
    tile[OWN] = in[ID];
    barrier(CLK_LOCAL_MEM_FENCE);
    event_t copy = async_work_group_copy(out + ID - OWN, tile, SIZE, 0);
    if (!MISTAKE) wait_group_events(1, &copy);
}

kernel void copy_read_early(PARAMETERS) {
    local float tile[SIZE];
    event_t copy = async_work_group_copy(tile, in + ID - OWN, SIZE, 0);
    if (MISTAKE) spare[ID] = tile[OWN];
    wait_group_events(1, &copy);
    out[ID] = tile[OWN];
}

kernel void copy_source_not_ready(PARAMETERS) {
    local float tile[SIZE];
    tile[OWN] = in[ID];
    if (!MISTAKE) barrier(CLK_LOCAL_MEM_FENCE);
    event_t copy = async_work_group_copy(out + ID - OWN, tile, SIZE, 0);
    wait_group_events(1, &copy);
}

kernel void copy_disagrees(PARAMETERS) {
    local float tile[SIZE];
    event_t copy = async_work_group_copy(tile, in + (MISTAKE ? OWN : 0), SIZE, 0);
    wait_group_events(1, &copy);
    out[ID] = tile[OWN];
}

kernel void barrier_in_other_iteration(PARAMETERS) {
    for (uint step = 0; step < in[ID] * 0 + 2; step++) {
        if (step == (MISTAKE ? OWN % 2 : 1)) barrier(CLK_LOCAL_MEM_FENCE);
        out[ID] += step;
    }
}

// A vector of three is stored as one of four, whose last component is never set.
kernel void unset_component(PARAMETERS) {
    local float3 points[SIZE];
    points[OWN].x = in[ID];
    points[OWN].y = 0;
    if (!MISTAKE) points[OWN] = (float3)(in[ID], 1, 2);
    barrier(CLK_LOCAL_MEM_FENCE);
    if (OWN % 8 == 0) *(global float3*)(out + ID) = points[OWN + 1];
    if (OWN == 4) *(global float3*)(out + ID) = (float3)(7, 7, 7);
}

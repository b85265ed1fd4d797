// Ways to use a buffer. `p` is only read in each `reads_` kernel. In each `writes_` kernel it is
// written, or goes where it can't be followed.

#define OPAQUE __attribute__((noinline))
#define ID get_global_id(0)

typedef struct { int values[8]; } Row;
typedef struct { global int *pointer; } Holder;

int imported(global int *p);
OPAQUE int get(const int *p, size_t i) { return p[i]; }
OPAQUE void set(int *p, size_t i) { p[i] = 1; }
OPAQUE global int *advance(global int *p) { return p + ID; }
OPAQUE global int *retreat(global int *p) { return p - ID; }
OPAQUE void set_through(global int **p) { **p = 1; }
OPAQUE void set_held(Holder holder) { *holder.pointer = 1; }

kernel void reads_nothing(global int *p, global int *out) { *out = 1; }
kernel void reads_element(global int *p, global int *out) { out[ID] = p[ID]; }
kernel void reads_constant(constant int *p, global int *out) { out[ID] = p[ID]; }
kernel void reads_cast(global int *p, global float *out) { *out = ((global float2 *)p)[ID].y; }
kernel void reads_struct(global Row *p, global Row *out) { out[ID] = p[ID]; }
kernel void reads_vload(global int *p, global int *out) { vstore16(vload16(ID, p), ID, out); }
kernel void reads_half(global half *p, global float *out) { *out = vload_half(ID, p); }
kernel void reads_in_call(global int *p, global int *out) { set(out, get(p, ID)); }
kernel void reads_returned(global int *p, global int *out) { *out = *advance(p); }
kernel void reads_prefetch(global int *p, global int *out) { prefetch(p, 4); *out = *p; }
kernel void reads_atomic(global atomic_int *p, global int *out) { *out = atomic_load(p); }
kernel void reads_either(global int *p, global int *out, global int *other, int which) {
    *out = *(which ? p : other);
}
kernel void reads_in_loop(global int *p, global int *out) {
    while (*p) p += *p;
    *out = p[1];
}
kernel void reads_async(global int *p, global int *out, local int *tile) {
    event_t copied = async_work_group_copy(tile, p, 8, 0);
    wait_group_events(1, &copied);
    *out = *tile;
}

kernel void writes_element(global int *p) { p[ID] = 1; }
kernel void writes_const(global const int *p) { *(global int *)p = 1; }
kernel void writes_struct(global Row *p, global Row *from) { p[ID] = from[ID]; }
kernel void writes_vstore(global int *p) { vstore4((int4)1, ID, p); }
kernel void writes_half(global half *p) { vstore_half_rte(1.0f, ID, p); }
kernel void writes_in_call(global int *p) { set(p, ID); }
kernel void writes_returned(global int *p) { *retreat(p) = 1; }
kernel void writes_atomic(global int *p) { atomic_inc(p); }
kernel void writes_second_result(global float *p, global float *out) { *out = sincos(*out, p); }
kernel void writes_either(global int *p, global int *other, int which) { *(which ? p : other) = 1; }
kernel void writes_in_loop(global int *p) {
    while (*p) p += *p;
    *p = 1;
}
kernel void writes_async(global int *p, local int *tile) {
    event_t copied = async_work_group_copy(p, tile, 8, 0);
    wait_group_events(1, &copied);
}
kernel void writes_as_integer(global int *p, global ulong *out) { *out = (ulong)p; }
kernel void writes_in_import(global int *p) { imported(p); }
kernel void writes_stored(global int *p, global Holder *out) { out->pointer = p; }
kernel void writes_held(global int *p) { set_held((Holder){p}); }
kernel void writes_through_address(global int *p) { set_through(&p); }
kernel void writes_from_array(global int *p, global int *other) {
    global int *both[2] = {p, other};
    *both[ID & 1] = 1;
}
kernel void writes_from_union(global int *p) {
    union { global int *pointer; ulong address; } pun = {p};
    *(global int *)(pun.address + 4) = 1;
}

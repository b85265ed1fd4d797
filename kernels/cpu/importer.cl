// Needs library.cl.
extern global int calls;
int triple(int x);

kernel void linked(global int* out) {
    out[0] = triple(5);
    out[1] = calls;
}

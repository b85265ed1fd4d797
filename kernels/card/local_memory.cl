// The driver aligns `b` to 128 bytes, so the arguments take more local memory than their sum.
kernel void sum_of_three(global uint* out, local uchar* a, local ulong16* b, local uchar* c) {
    bool is_first = get_global_id(0) == 0;
    if (is_first) {
        a[0] = 1;
        b[0] = (ulong16)(2);
        c[0] = 3;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    if (is_first) {
        out[0] = a[0] + b[0].s3 + c[0];
    }
}

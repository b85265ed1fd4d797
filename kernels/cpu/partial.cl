// A module of which the CPU device can run only some kernels.

kernel void first_pixel(read_only image2d_t image, global float4* out) {
    out[0] = read_imagef(image, (int2)(0, 0));
}

kernel void one(global float* out) {
    out[0] = 1;
}

// Intel's compiler supplies this, and Triton and SYCL call it.
void __devicelib_assert_fail(constant char* condition, constant char* file, int line,
                             constant char* function, ulong x, ulong y, ulong z,
                             ulong local_x, ulong local_y, ulong local_z);

kernel void asserts(uint count) {
    size_t id = get_global_id(0);
    if (id >= count) __devicelib_assert_fail("id < count", "model.py", 12, "gather", id, 0, 0, id, 0, 0);
}

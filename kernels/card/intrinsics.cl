// The compiler intrinsics that the driver's built-in kernels call, for the virtual card to link.

// A store with a cache policy, which makes no difference to the interpreter.
void __builtin_IB_lsc_store_global_uint4(global uint4 *base, int offset, uint4 value, int policy) {
    base[offset] = value;
}

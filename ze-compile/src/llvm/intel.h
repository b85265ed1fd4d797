// Declares the functions of Intel's OpenCL C extensions that clang's own header lacks. The
// translator turns some of them into SPIR-V instructions, and the driver supplies the others.
// This text is put in front of the source, so it must give no warning, and every name that it
// introduces starts with two underscores.

// Intel's compiler lets a source use `half` without asking for it.
#ifdef cl_khr_fp16
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#endif

#if __OPENCL_C_VERSION__ >= 120 || defined __OPENCL_CPP_VERSION__
#define __ZE __attribute__((overloadable, convergent))

// Intel's compiler defines this feature of OpenCL C 3.0 in version 2.0 too.
#if __OPENCL_C_VERSION__ == 200 && !defined __opencl_c_subgroups
#define __opencl_c_subgroups 1
#endif

// Integer dot products. Older translators don't know the packed functions of OpenCL C, but do know
// the instructions by their own names. `gnu_inline` emits no symbol, and lets a source define the
// function again.
#define __ZE_INLINE extern inline __attribute__((overloadable, gnu_inline, always_inline))
#define __ZE_DOT(R, SIGNS, OP, FIRST, SECOND)                                    \
    R __attribute__((overloadable)) __spirv_##OP##KHR(uint, uint, int);          \
    R __attribute__((overloadable)) __spirv_##OP##AccSatKHR(uint, uint, R, int); \
    __ZE_INLINE R dot_4x8packed_##SIGNS(uint __a, uint __b) {                    \
        return __spirv_##OP##KHR(FIRST, SECOND, 0);                              \
    }                                                                            \
    __ZE_INLINE R dot_acc_sat_4x8packed_##SIGNS(uint __a, uint __b, R __sum) {   \
        return __spirv_##OP##AccSatKHR(FIRST, SECOND, __sum, 0);                 \
    }
__ZE_DOT(uint, uu_uint, UDot, __a, __b)
__ZE_DOT(int, ss_int, SDot, __a, __b)
__ZE_DOT(int, su_int, SUDot, __a, __b)
__ZE_DOT(int, us_int, SUDot, __b, __a)

// cl_intel_subgroups_char
#define __ZE_SHUFFLES(T)                             \
    T __ZE intel_sub_group_shuffle(T, uint);         \
    T __ZE intel_sub_group_shuffle_xor(T, uint);     \
    T __ZE intel_sub_group_shuffle_up(T, T, uint);   \
    T __ZE intel_sub_group_shuffle_down(T, T, uint); \
    T __ZE intel_sub_group_broadcast(T, uint);
#define __ZE_COLLECTIVES(T, OP)                    \
    T __ZE intel_sub_group_reduce_##OP(T);         \
    T __ZE intel_sub_group_scan_inclusive_##OP(T); \
    T __ZE intel_sub_group_scan_exclusive_##OP(T);
#define __ZE_BYTES(T)                                                            \
    __ZE_SHUFFLES(T) __ZE_SHUFFLES(T##2) __ZE_SHUFFLES(T##3) __ZE_SHUFFLES(T##4) \
    __ZE_SHUFFLES(T##8) __ZE_SHUFFLES(T##16)                                     \
    __ZE_COLLECTIVES(T, add) __ZE_COLLECTIVES(T, min) __ZE_COLLECTIVES(T, max)
__ZE_BYTES(char)
__ZE_BYTES(uchar)

// Block reads and writes of each width, in global and local memory and in images.
#define __ZE_BLOCK(T, SUFFIX, N)                                          \
    T##N __ZE intel_sub_group_block_read##SUFFIX##N(const __global T *);  \
    T##N __ZE intel_sub_group_block_read##SUFFIX##N(const __local T *);   \
    void __ZE intel_sub_group_block_write##SUFFIX##N(__global T *, T##N); \
    void __ZE intel_sub_group_block_write##SUFFIX##N(__local T *, T##N);  \
    __ZE_PREFETCH(T, intel_sub_group_block_prefetch##SUFFIX##N)           \
    __ZE_IMAGE(T##N, SUFFIX##N, __read_only, __write_only) __ZE_READ_WRITE(T##N, SUFFIX##N)
#define __ZE_IMAGE(T, SUFFIX, READ, WRITE)                                   \
    T __ZE intel_sub_group_block_read##SUFFIX(READ image2d_t, int2);         \
    void __ZE intel_sub_group_block_write##SUFFIX(WRITE image2d_t, int2, T); \
    __ZE_MEDIA(T, SUFFIX, READ, WRITE)
#ifdef __opencl_c_read_write_images
#define __ZE_READ_WRITE(T, SUFFIX) __ZE_IMAGE(T, SUFFIX, __read_write, __read_write)
#else
#define __ZE_READ_WRITE(T, SUFFIX)
#endif
#ifdef cl_intel_subgroup_buffer_prefetch
#define __ZE_PREFETCH(T, NAME) void __ZE NAME(const __global T *);
#else
#define __ZE_PREFETCH(T, NAME)
#endif
#ifdef cl_intel_media_block_io
#define __ZE_MEDIA(T, SUFFIX, READ, WRITE)                                           \
    T __ZE intel_sub_group_media_block_read##SUFFIX(int2, int, int, READ image2d_t); \
    void __ZE intel_sub_group_media_block_write##SUFFIX(int2, int, int, T, WRITE image2d_t);
#else
#define __ZE_MEDIA(T, SUFFIX, READ, WRITE)
#endif
#define __ZE_BLOCKS(T, SUFFIX) \
    __ZE_BLOCK(T, SUFFIX, ) __ZE_BLOCK(T, SUFFIX, 2) __ZE_BLOCK(T, SUFFIX, 4) __ZE_BLOCK(T, SUFFIX, 8)
__ZE_BLOCKS(uchar, _uc) __ZE_BLOCK(uchar, _uc, 16)
__ZE_BLOCKS(ushort, _us) __ZE_BLOCK(ushort, _us, 16)
__ZE_BLOCKS(uint, _ui) __ZE_BLOCKS(uint, )
__ZE_BLOCKS(ulong, _ul)

// The translator aborts on a block of 16 `ushort`s, so that is moved as two blocks of 8.
#define __ZE_HALVES(SPACE)                                                                     \
    __ZE_INLINE ushort16 intel_sub_group_block_read_us16(const SPACE ushort *__p) {            \
        return (ushort16)(intel_sub_group_block_read_us8(__p),                                 \
                          intel_sub_group_block_read_us8(__p + 8 * get_max_sub_group_size())); \
    }                                                                                          \
    __ZE_INLINE void intel_sub_group_block_write_us16(SPACE ushort *__p, ushort16 __x) {       \
        intel_sub_group_block_write_us8(__p, __x.lo);                                          \
        intel_sub_group_block_write_us8(__p + 8 * get_max_sub_group_size(), __x.hi);           \
    }
#define __ZE_IMAGE_HALVES(READ, WRITE)                                                                \
    __ZE_INLINE ushort16 intel_sub_group_block_read_us16(READ image2d_t __i, int2 __at) {             \
        return (ushort16)(intel_sub_group_block_read_us8(__i, __at),                                  \
                          intel_sub_group_block_read_us8(__i, __at + (int2)(0, 8)));                  \
    }                                                                                                 \
    __ZE_INLINE void intel_sub_group_block_write_us16(WRITE image2d_t __i, int2 __at, ushort16 __x) { \
        intel_sub_group_block_write_us8(__i, __at, __x.lo);                                           \
        intel_sub_group_block_write_us8(__i, __at + (int2)(0, 8), __x.hi);                            \
    }
__ZE_HALVES(__global) __ZE_HALVES(__local) __ZE_IMAGE_HALVES(__read_only, __write_only)
#ifdef __opencl_c_read_write_images
__ZE_IMAGE_HALVES(__read_write, __read_write)
#endif

#if defined cl_intel_split_work_group_barrier && __clang_major__ >= 16
void __ZE intel_work_group_barrier_arrive(cl_mem_fence_flags);
void __ZE intel_work_group_barrier_wait(cl_mem_fence_flags);
#if __OPENCL_C_VERSION__ >= 200
void __ZE intel_work_group_barrier_arrive(cl_mem_fence_flags, memory_scope);
void __ZE intel_work_group_barrier_wait(cl_mem_fence_flags, memory_scope);
#endif
#elif defined cl_intel_split_work_group_barrier
// Older translators lack the split barrier. A whole barrier at the wait orders all that it would.
__ZE_INLINE void intel_work_group_barrier_arrive(cl_mem_fence_flags __flags) { mem_fence(__flags); }
__ZE_INLINE void intel_work_group_barrier_wait(cl_mem_fence_flags __flags) { barrier(__flags); }
#if __OPENCL_C_VERSION__ >= 200
__ZE_INLINE void intel_work_group_barrier_arrive(cl_mem_fence_flags __flags, memory_scope __scope) {
    atomic_work_item_fence(__flags, memory_order_release, __scope);
}
__ZE_INLINE void intel_work_group_barrier_wait(cl_mem_fence_flags __flags, memory_scope __scope) {
    work_group_barrier(__flags, __scope);
}
#endif
#endif

#ifdef cl_intel_bfloat16_conversions
#define __ZE_BFLOAT16(N)                                                                        \
    ushort##N __attribute__((overloadable)) intel_convert_bfloat16##N##_as_ushort##N(float##N); \
    float##N __attribute__((overloadable)) intel_convert_as_bfloat16##N##_float##N(ushort##N);
__ZE_BFLOAT16() __ZE_BFLOAT16(2) __ZE_BFLOAT16(3) __ZE_BFLOAT16(4) __ZE_BFLOAT16(8) __ZE_BFLOAT16(16)
#endif

// The matrix units. A result has 1, 2, 4 or 8 rows. The first operand is made of `int`s in
// sub-groups of 8, and of `short`s in sub-groups of 16.
#ifdef cl_intel_subgroup_matrix_multiply_accumulate
#define __ZE_ROWS(NAME, A, B, C)                     \
    C __ZE intel_sub_group_##NAME(A, B, C);          \
    C##2 __ZE intel_sub_group_##NAME(A##2, B, C##2); \
    C##4 __ZE intel_sub_group_##NAME(A##4, B, C##4); \
    C##8 __ZE intel_sub_group_##NAME(A##8, B, C##8);
// In these forms, each work item holds half as many rows of the first operand.
#define __ZE_HALF_ROWS(NAME, A, B, C)                \
    C##2 __ZE intel_sub_group_##NAME(A, B, C##2);    \
    C##4 __ZE intel_sub_group_##NAME(A##2, B, C##4); \
    C##8 __ZE intel_sub_group_##NAME(A##4, B, C##8);
#ifdef cl_intel_subgroup_split_matrix_multiply_accumulate
#define __ZE_SPLIT __ZE_HALF_ROWS
#else
#define __ZE_SPLIT(NAME, A, B, C)
#endif
#define __ZE_MATRIX(TYPES, K, SIGN, B, C)                \
    __ZE_ROWS(TYPES##_matrix_mad_##K, SIGN##int, B, C)   \
    __ZE_ROWS(TYPES##_matrix_mad_##K, SIGN##short, B, C) \
    __ZE_SPLIT(TYPES##_split_matrix_mad_##K, SIGN##int, B, C)
__ZE_MATRIX(i8_i8, k32, , int8, int) __ZE_MATRIX(i8_u8, k32, , uint8, int)
__ZE_MATRIX(u8_i8, k32, u, int8, int) __ZE_MATRIX(u8_u8, k32, u, uint8, int)
__ZE_MATRIX(i4_i4, k64, , int8, int) __ZE_MATRIX(i4_u4, k64, , uint8, int)
__ZE_MATRIX(u4_i4, k64, u, int8, int) __ZE_MATRIX(u4_u4, k64, u, uint8, int)
__ZE_MATRIX(f16_f16, k16, , int8, float)
__ZE_MATRIX(bf16_bf16, k16, , int8, float) __ZE_ROWS(bf16_bf16_matrix_mad_k16, short, int8, short)
__ZE_ROWS(f16_f16_matrix_mad_k16, short, int8, half)
#endif
#ifdef cl_intel_subgroup_matrix_multiply_accumulate_tf32
float __ZE intel_sub_group_tf32_tf32_matrix_mad_k8(float, float8, float);
__ZE_HALF_ROWS(tf32_tf32_matrix_mad_k8, float, float8, float)
#endif

// A block's name gives the size of an element, its rows, its columns and the number of blocks. The
// driver has only the shapes of the extension's specification, and refuses the others.
#ifdef cl_intel_subgroup_2d_block_io
#define __ZE_2D(NAME, T) \
    void __ZE intel_sub_group_2d_block_##NAME(__global void *, int, int, int, int2, __private T *);
#define __ZE_2D_SHAPE(SHAPE, T)                                                 \
    __ZE_2D(read_##SHAPE, T) __ZE_2D(write_##SHAPE, T)                          \
    __ZE_2D(read_transform_##SHAPE, uint) __ZE_2D(read_transpose_##SHAPE, uint) \
    void __ZE intel_sub_group_2d_block_prefetch_##SHAPE(__global void *, int, int, int, int2);
#define __ZE_2D_ROWS(BITS, REST, T)                                     \
    __ZE_2D_SHAPE(BITS##_1r##REST, T) __ZE_2D_SHAPE(BITS##_2r##REST, T) \
    __ZE_2D_SHAPE(BITS##_4r##REST, T) __ZE_2D_SHAPE(BITS##_8r##REST, T) \
    __ZE_2D_SHAPE(BITS##_16r##REST, T) __ZE_2D_SHAPE(BITS##_32r##REST, T)
__ZE_2D_ROWS(8b, 16x1c, uchar) __ZE_2D_ROWS(8b, 16x2c, uchar) __ZE_2D_ROWS(8b, 16x4c, uchar)
__ZE_2D_ROWS(8b, 32x1c, ushort) __ZE_2D_ROWS(8b, 32x2c, ushort)
__ZE_2D_ROWS(16b, 16x1c, ushort) __ZE_2D_ROWS(16b, 16x2c, ushort)
__ZE_2D_ROWS(32b, 8x1c, uint) __ZE_2D_ROWS(32b, 8x2c, uint) __ZE_2D_ROWS(32b, 16x1c, uint)
#endif

// The older form of those reads, which returns the block. The driver knows them by unmangled names.
#ifdef cl_intel_subgroup_extended_block_read
#define __ZE_EXTENDED(T, SHAPE) \
    __attribute__((convergent)) T intel_subgroup_block_read_##SHAPE(__global void *, int, int, int, int2);
#define __ZE_EXTENDED_ROWS(T, ROWS) \
    __ZE_EXTENDED(T, u8_m##ROWS##k32v2) __ZE_EXTENDED(T, u16_m##ROWS##k16v2)
__ZE_EXTENDED_ROWS(ushort2, 1) __ZE_EXTENDED_ROWS(ushort4, 2)
__ZE_EXTENDED_ROWS(ushort8, 4) __ZE_EXTENDED_ROWS(ushort16, 8)
__ZE_EXTENDED(uint8, transform_u8_k32) __ZE_EXTENDED(uint8, transform_u16_k16)
__ZE_EXTENDED(uint8, transpose_u32_k8) __ZE_EXTENDED(uint16, transpose_u32_k16)
__ZE_EXTENDED(ulong4, transpose_u64_k4) __ZE_EXTENDED(ulong8, transpose_u64_k8)
#endif
#endif

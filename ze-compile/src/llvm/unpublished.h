// Declares the functions that Intel's compiler has although no specification describes them. It
// follows `intel.h`, and uses its macros. A source may use these names for its own functions, so
// this text is added only if the source doesn't compile without it.

#ifdef __ZE
#define __ZE_PURE __attribute__((overloadable))
#define __ZE_WIDTHS(EACH, NAME, R, T)                            \
    EACH(, NAME, R, T) EACH(2, NAME, R, T) EACH(3, NAME, R, T)   \
    EACH(4, NAME, R, T) EACH(8, NAME, R, T) EACH(16, NAME, R, T)
#define __ZE_ONE(N, NAME, R, T) R##N __ZE_PURE NAME(T##N);
#define __ZE_TWO(N, NAME, R, T) R##N __ZE_PURE NAME(T##N, T##N);
#define __ZE_UNARY(NAME, T) __ZE_WIDTHS(__ZE_ONE, NAME, T, T)
#define __ZE_BINARY(NAME, T) __ZE_WIDTHS(__ZE_TWO, NAME, T, T)

// Standard functions, for more types and for older versions of the language.
#define __ZE_NATIVE(T)                                                                 \
    __ZE_UNARY(native_exp, T) __ZE_UNARY(native_exp2, T) __ZE_UNARY(native_exp10, T)   \
    __ZE_UNARY(native_log, T) __ZE_UNARY(native_log2, T) __ZE_BINARY(native_powr, T)   \
    __ZE_UNARY(native_recip, T) __ZE_UNARY(native_rsqrt, T) __ZE_UNARY(native_sqrt, T)
__ZE_NATIVE(half)
#ifdef cl_khr_fp64
__ZE_NATIVE(double)
__ZE_UNARY(native_sin, double) __ZE_UNARY(native_cos, double) __ZE_UNARY(native_tan, double)
__ZE_UNARY(native_log10, double) __ZE_BINARY(native_divide, double)
#endif
#if __OPENCL_C_VERSION__ == 120
__ZE_UNARY(ctz, char) __ZE_UNARY(ctz, short) __ZE_UNARY(ctz, int) __ZE_UNARY(ctz, long)
__ZE_UNARY(ctz, uchar) __ZE_UNARY(ctz, ushort) __ZE_UNARY(ctz, uint) __ZE_UNARY(ctz, ulong)
#endif

// The sigmoid function, and a linear-feedback shift register.
__ZE_UNARY(sigm, float) __ZE_UNARY(sigm, half)
__ZE_TWO(, intel_lfsr, uint, uint) __ZE_TWO(2, intel_lfsr, ushort, ushort)
__ZE_TWO(4, intel_lfsr, uchar, uchar)

// Conversions.
__ZE_WIDTHS(__ZE_ONE, intel_convert_f32_to_bf16, short, float)
__ZE_WIDTHS(__ZE_ONE, intel_convert_bf16_to_f32, float, short)
__ZE_WIDTHS(__ZE_TWO, intel_convert_f32_to_bf16_packed, int, float)
#ifdef cl_intel_subgroup_matrix_multiply_accumulate_tf32
#define __ZE_TF32(N, NAME, R, T) R##N NAME##N##_as_float##N(T##N);
__ZE_WIDTHS(__ZE_TF32, intel_convert_tfloat32, float, float)
#endif
#define __ZE_DOWNSCALE(NAME, T) \
    uint intel_downscale_##NAME(T, T); uint intel_downscale_##NAME##_srnd(T, T, ushort2);
#define __ZE_DOWNSCALES(MODE)                                                                \
    __ZE_DOWNSCALE(i4_mode_##MODE, half2) __ZE_DOWNSCALE(as_bf16_i4_mode_##MODE, short2)     \
    __ZE_DOWNSCALE(e2m1_mode_##MODE, half2) __ZE_DOWNSCALE(as_bf16_e2m1_mode_##MODE, short2)
__ZE_DOWNSCALES(0) __ZE_DOWNSCALES(1) __ZE_DOWNSCALES(2) __ZE_DOWNSCALES(3)

// Barriers for a whole launch, and for a part of a group.
void global_barrier(void);
typedef __local void manageable_barrier_t;
manageable_barrier_t *intel_manageable_barrier_init(uint, uint);
#define __ZE_MANAGE(STEP) void intel_manageable_barrier_##STEP(manageable_barrier_t *);
__ZE_MANAGE(arrive) __ZE_MANAGE(wait) __ZE_MANAGE(arrivewait) __ZE_MANAGE(arrivedrop)
__ZE_MANAGE(release)
#if __OPENCL_C_VERSION__ >= 200
// The struct's name and size are part of the interface to the driver's compiler.
typedef struct { int __words[3]; } __namedBarrier;
typedef __namedBarrier NamedBarrier_t;
__local NamedBarrier_t *__ZE named_barrier_init(int);
void __ZE work_group_named_barrier(__local NamedBarrier_t *, cl_mem_fence_flags);
void __ZE work_group_named_barrier(__local NamedBarrier_t *, cl_mem_fence_flags, memory_scope);
#endif

// Products of matrices whose integers differ in width, or have two bits.
#ifdef cl_intel_subgroup_matrix_multiply_accumulate
#define __ZE_MIXED(A_BITS, B_BITS, K, A, B)                            \
    __ZE_ROWS(i##A_BITS##_i##B_BITS##_matrix_mad_##K, A, B, int)       \
    __ZE_ROWS(i##A_BITS##_u##B_BITS##_matrix_mad_##K, A, u##B, int)    \
    __ZE_ROWS(u##A_BITS##_i##B_BITS##_matrix_mad_##K, u##A, B, int)    \
    __ZE_ROWS(u##A_BITS##_u##B_BITS##_matrix_mad_##K, u##A, u##B, int)
__ZE_MIXED(8, 4, k32, int, int4) __ZE_MIXED(8, 4, k32, short, int4)
__ZE_MIXED(8, 2, k32, int, int2) __ZE_MIXED(8, 2, k32, short, int2)
__ZE_MIXED(4, 8, k32, short, int8) __ZE_MIXED(4, 8, k32, char, int8)
__ZE_MIXED(4, 2, k64, int, int4) __ZE_MIXED(4, 2, k64, short, int4)
__ZE_MIXED(2, 8, k32, char, int8)
__ZE_MIXED(2, 4, k64, short, int8) __ZE_MIXED(2, 4, k64, char, int8)
__ZE_MIXED(2, 2, k64, short, int4) __ZE_MIXED(2, 2, k64, char, int4)
#endif

// Products with scale factors, and of 4-bit floats. A suffix names the type of a result that
// differs from the accumulator's.
#define __ZE_SUMS(FORM, NAME, SUFFIX, T, LAST)                          \
    FORM(NAME, float, float, LAST) FORM(NAME, T, T, LAST)               \
    FORM(NAME##_f32, float, T, LAST) FORM(NAME##SUFFIX, T, float, LAST)
#define __ZE_SCALED(NAME, R, C, SCALE) \
    R##8 __ZE intel_sub_group_##NAME(short8, int8, C##8, SCALE, SCALE);
#define __ZE_UNSCALED(NAME, R, C, N) R##N __ZE intel_sub_group_##NAME(short##N, int8, C##N);
#define __ZE_FP8(TYPES) __ZE_SUMS(__ZE_SCALED, TYPES##_scaled_matrix_mad_k32, _bf16, short, uchar)
#define __ZE_FP4(N) __ZE_SUMS(__ZE_UNSCALED, e2m1_e2m1_matrix_mad_k64, _bf16, short, N)
__ZE_SUMS(__ZE_SCALED, f16_f16_scaled_matrix_mad_k16, _f16, half, uchar)
__ZE_SUMS(__ZE_SCALED, bf16_bf16_scaled_matrix_mad_k16, _bf16, short, uchar)
__ZE_SUMS(__ZE_SCALED, e2m1_e2m1_scaled_matrix_mad_k64, _bf16, short, uchar2)
__ZE_FP8(bf8_bf8) __ZE_FP8(bf8_hf8) __ZE_FP8(hf8_bf8) __ZE_FP8(hf8_hf8)
__ZE_FP4() __ZE_FP4(2) __ZE_FP4(4) __ZE_FP4(8)
#endif

// A kernel for each extension that a device may have, so that the kernels show its macros.

kernel void literal(global float *x) { x[0] *= 0.1; }

kernel void sub_groups(global uint *x, global uchar *bytes, local uint *tile) {
    uchar4 block = intel_sub_group_shuffle(intel_sub_group_block_read_uc4(bytes), 1u);
    x[get_global_id(0)] = sub_group_ballot(x[1]).x + sub_group_shuffle_up(x[2], 1) +
                          intel_sub_group_reduce_add(block.y) + intel_sub_group_block_read(tile);
}

#ifdef cl_khr_fp64
kernel void doubles(global double *x) { x[0] *= 0.1; }
#endif

#ifdef cl_khr_subgroups
kernel void khronos_sub_groups(global uint *x) { x[0] = get_sub_group_size(); }
#endif

#ifdef cl_khr_subgroup_rotate
kernel void rotation(global uint *x) { x[0] = sub_group_rotate(x[0], 1); }
#endif

#ifdef cl_khr_integer_dot_product
kernel void dots(global int *x) {
    x[0] = dot_acc_sat_4x8packed_us_int(x[0], x[1], x[2]) + dot(as_char4(x[3]), as_char4(x[4]));
}
#endif

#ifdef cl_intel_bfloat16_conversions
kernel void bfloat(global float2 *x) {
    *x = intel_convert_as_bfloat162_float2(intel_convert_bfloat162_as_ushort2(*x));
}
#endif

#ifdef cl_intel_split_work_group_barrier
kernel void split_barrier(global int *x) {
    intel_work_group_barrier_arrive(CLK_LOCAL_MEM_FENCE);
    x[get_global_id(0)] = 1;
    intel_work_group_barrier_wait(CLK_LOCAL_MEM_FENCE);
}
#endif

#ifdef cl_intel_subgroup_split_matrix_multiply_accumulate
__attribute__((intel_reqd_sub_group_size(8)))
kernel void split_matrix(global int8 *a, global float8 *sum) {
    sum[0] = intel_sub_group_f16_f16_matrix_mad_k16(a[0], a[1], sum[0]);
    sum[1] = intel_sub_group_bf16_bf16_split_matrix_mad_k16(a[0].lo, a[1], sum[1]);
}
#endif

#ifdef cl_intel_subgroup_2d_block_io
__attribute__((intel_reqd_sub_group_size(16)))
kernel void block_matrix(global ushort *a, global int8 *b, global float8 *sum) {
    ushort rows[8];
    intel_sub_group_2d_block_read_16b_8r16x1c(a, 64, 64, 64, (int2)(0, 0), rows);
    *sum = intel_sub_group_f16_f16_matrix_mad_k16(as_short8(vload8(0, rows)), *b, *sum);
}
#endif

#ifdef cl_intel_subgroup_extended_block_read
__attribute__((intel_reqd_sub_group_size(16)))
kernel void extended_block(global ushort16 *a) {
    a[get_global_id(0)] = intel_subgroup_block_read_u16_m8k16v2(a, 64, 64, 64, (int2)(0, 0));
}
#endif

// Intel's compiler needs no pragma for `half`, and has functions that no extension describes.
kernel void unpublished(global half *x, global short *y) {
    half z = native_exp(x[0]);
    x[1] = sigm(z) + intel_convert_bf16_to_f32(y[0]);
}

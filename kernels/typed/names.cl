// build: -O2 -cl-kernel-arg-info --preserve-ocl-kernel-arg-type-metadata-through-string
// Names that Rust can't use as they are. Each kernel writes a number of its own.

kernel void match(global int* out) { *out = 1; }
kernel void self(global int* out) { *out = 2; }
kernel void load(global int* out) { *out = 3; }
kernel void load_2(global int* out) { *out = 4; }
kernel void a$b(global int* out) { *out = 5; }
kernel void a_b(global int* out) { *out = 6; }
kernel void _ZTS6VecAdd(global int* out) { *out = 7; }
kernel void into(global int* out) { *out = 8; }

kernel void params(int self, int fn, int grid, int on, int N, int n, global int* out) {
    *out = self + fn + grid + on + N + n;
}

// build: -O2 -cl-kernel-arg-info --preserve-ocl-kernel-arg-type-metadata-through-string

// Replaces each number with the steps that the Collatz sequence takes from it to 1.
kernel void collatz(global uint* numbers) {
    size_t i = get_global_id(0);
    uint steps = 0;
    for (ulong n = numbers[i]; n > 1; steps++) {
        n = n % 2 ? 3 * n + 1 : n / 2;
    }
    numbers[i] = steps;
}

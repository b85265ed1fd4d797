// Wrapping arithmetic on words, which the tests repeat on the host. All but `count` and
// `count_each` give another result when they run in another order.

kernel void stir(global uint* words, uint salt) {
    size_t i = get_global_id(0);
    words[i] = words[i] * 5 + salt;
}

kernel void mix_in(global uint* words, global const uint* other) {
    size_t i = get_global_id(0);
    words[i] = words[i] * 3 + other[i];
}

kernel void count(global uint* words, uint amount) {
    atomic_add(&words[get_global_id(0)], amount);
}

// Follows a table of pointers, whose targets may overlap.
kernel void count_each(global const ulong* table, uint amount) {
    global uint* words = (global uint*)table[get_global_id(1)];
    atomic_add(&words[get_global_id(0)], amount);
}

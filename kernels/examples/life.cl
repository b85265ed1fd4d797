// build: -O2 -fno-slp-vectorize -cl-kernel-arg-info --preserve-ocl-kernel-arg-type-metadata-through-string

// One generation of Conway's Game of Life, on a board whose edges wrap round.
kernel void generation(global const uchar* now, global uchar* next) {
    uint x = get_global_id(0), width = get_global_size(0);
    uint y = get_global_id(1), height = get_global_size(1);
    uint around = 0;
    for (uint dy = 0; dy < 3; dy++) {
        for (uint dx = 0; dx < 3; dx++) {
            around += now[(y + height + dy - 1) % height * width + (x + width + dx - 1) % width];
        }
    }
    next[y * width + x] = around == 3 || (around == 4 && now[y * width + x]);
}

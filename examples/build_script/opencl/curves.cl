#include "smoothstep.h"

kernel void ease_all(global float *values) {
    size_t i = get_global_id(0);
    values[i] = ease(values[i]);
}

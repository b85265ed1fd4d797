// A module with a variable that lasts from one launch to the next.
global uint launches = 0;

kernel void count(global uint* out) {
    *out = ++launches;
}

// Needs `scale` from exports.spvasm.
uint scale(uint value);

kernel void scaled(global uint* data) {
    *data = scale(*data);
}

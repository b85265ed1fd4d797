// Writes far out of bounds, but only if `data` has exactly the contents that the checksum was made of.
kernel void fault_if_checksum_is(global uint* data, uint count, uint checksum, ulong far) {
    uint sum = 0;
    for (uint i = 0; i < count; i++) sum = sum * 31 + data[i];
    if (sum == checksum) data[far] = 1;
}

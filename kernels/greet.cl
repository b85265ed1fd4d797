// Prints one line for each work item.
kernel void greet(uint n) {
    printf("hello %u from a kernel\n", n);
}

// What importer.cl imports.
global int calls = 40;

int triple(int x) {
    calls++;
    return 3 * x;
}

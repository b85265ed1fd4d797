// build: -O0
#include "../values.cl"

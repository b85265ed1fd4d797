// build: -O0
#include "../signatures.cl"

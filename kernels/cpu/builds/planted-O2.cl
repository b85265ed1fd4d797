// build: -O2
#include "../planted.cl"

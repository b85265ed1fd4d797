// build: -O0
#include "../access.cl"

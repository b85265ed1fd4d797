// build: ocloc -I .
#include "../planted.cl"

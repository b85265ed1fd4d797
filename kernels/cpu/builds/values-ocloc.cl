// build: ocloc -I .
#include "../values.cl"

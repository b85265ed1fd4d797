// build: ocloc -I .
#include "../groups.cl"

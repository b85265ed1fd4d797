// build: ocloc -I .
#include "../access.cl"

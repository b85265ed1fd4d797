// build: ocloc -I .
#include "../signatures.cl"

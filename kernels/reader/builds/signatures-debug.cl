// build: -O1 -g -fno-discard-value-names --spirv-max-version=1.4
#include "../signatures.cl"

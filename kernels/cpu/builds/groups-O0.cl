// build: -O0 --spirv-ext=+SPV_INTEL_subgroups
#include "../groups.cl"

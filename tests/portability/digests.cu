// A trainer's CUDA file: a kernel beside the umbrella header.

#include "digests.cpp"

__global__ void scale(float* values, float by) { values[threadIdx.x] *= by; }

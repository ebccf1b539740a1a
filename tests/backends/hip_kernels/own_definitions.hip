// A kernel for hiprtc may define what ROCm 6 lacks, and count on its int64_t being long long.
#include <hip/hip_runtime.h>

typedef unsigned long long uint64_t;
typedef char int8_t;

template <class Mask, class Value>
__device__ Value __shfl_down_sync(Mask, Value own, unsigned delta, int width = warpSize) {
  return __shfl_down(own, delta, width);
}

__global__ void k(float* x) { x[0] = __shfl_down_sync(0xffffffff, x[1], uint64_t(int8_t(1))); }

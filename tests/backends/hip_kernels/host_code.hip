#include <hip/hip_runtime.h>

#include <chrono>
#include <iostream>
#include <random>
#include <vector>

__global__ void k(float* x) {
  const dim3 block = blockDim, group = cooperative_groups::this_thread_block().group_index();
  x[block.x * group.x + threadIdx.x] *= 2;
}

int main() {
  std::vector<float> host(64, std::mt19937()());
  float* x;
  if (const hipError_t error = hipMalloc(&x, 256); error != hipSuccess) {
    std::cerr << hipGetErrorString(error) << std::endl;
  }
  hipMemcpy(x, host.data(), 256, hipMemcpyHostToDevice);
  k<<<dim3(1), 64, 0, hipStreamDefault>>>(x);
  hipLaunchKernelGGL(k, 1, 64, 0, nullptr, x);
  return hipDeviceSynchronize();
}

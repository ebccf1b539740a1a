// The parts of CUDA C++ that the other kernels here do not use.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

typedef long long int64_t;  // NVRTC has no <cstdint>, so kernels do this.

extern "C" __global__ void shuffles(int64_t (*out)[32]) {
  int lane = threadIdx.x;
  int64_t own = int64_t(lane) << 40;
  out[0][lane] = __shfl_sync(~0u, own, 11, 8);
  out[1][lane] = __shfl_up_sync(~0u, own, 3, 16);
  out[2][lane] = __shfl_down_sync(~0u, own, 3, 16);
  out[3][lane] = __shfl_xor_sync(~0u, double(own), 8, 8);
  out[4][lane] = __ballot_sync(~0u, lane % 2);
  out[5][lane] = lane < 8 ? __all_sync(0xff, lane < 8) : 2 + __any_sync(~0xffu, lane < 8);
  out[6][lane] = __syncthreads_count(lane < 5);
}

extern "C" __global__ void atomics(int* out) {
  int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  int thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
  int id = block * blockDim.x * blockDim.y * blockDim.z + thread;
  atomicAdd(&out[0], id);
  atomicMax(&out[1], id);
  atomicMin(&out[2], -id);
  if (atomicCAS(&out[3], 0, 7) == 0) atomicAdd(&out[4], 1);
  if (atomicExch(&out[5], 9) == 0) atomicAdd(&out[6], 1);
}

extern "C" __global__ void narrow(unsigned short (*out)[2], const float* in) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  out[i][0] = __half_as_ushort(__float2half(__ldg(in + i)));
  out[i][1] = __bfloat16_as_ushort(__float2bfloat16(in[i]));
}

extern "C" __global__ void widen(float2* out) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  __stcs(out + i, make_float2(__half2float(__ushort_as_half(i)),
                              __bfloat162float(__ushort_as_bfloat16(i))));
}

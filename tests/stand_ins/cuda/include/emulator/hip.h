// What hiprtc gives a kernel beyond NVRTC.
#pragma once

#include "../cuda_bf16.h"

#define __AMDGCN__ 1
#define __AMDGCN_WAVEFRONT_SIZE EMULATOR_LANES
#define __AMDGCN_WAVEFRONT_SIZE__ EMULATOR_LANES
#define HIP_DYNAMIC_SHARED(type, name) extern __shared__ type name[];
#define hipThreadIdx_x threadIdx.x
#define hipThreadIdx_y threadIdx.y
#define hipThreadIdx_z threadIdx.z
#define hipBlockIdx_x blockIdx.x
#define hipBlockIdx_y blockIdx.y
#define hipBlockIdx_z blockIdx.z
#define hipBlockDim_x blockDim.x
#define hipBlockDim_y blockDim.y
#define hipBlockDim_z blockDim.z
#define hipGridDim_x gridDim.x
#define hipGridDim_y gridDim.y
#define hipGridDim_z gridDim.z

using __hip_bfloat16 = __nv_bfloat16;
using __hip_bfloat162 = __nv_bfloat162;
using hip_bfloat16 = __nv_bfloat16;

inline void __builtin_amdgcn_s_sleep(int) {}
inline unsigned __lane_id() { return emulator::lane(); }
inline emulator::Bits __ballot(int holds) { return __ballot_sync(emulator::active_lanes, holds); }
inline int __any(int holds) { return __any_sync(emulator::active_lanes, holds); }
inline int __all(int holds) { return __all_sync(emulator::active_lanes, holds); }

#define EMULATOR_SHUFFLE(name)                                        \
  template <class T>                                                  \
  T name(T value, int operand, int width = warpSize) {                \
    return name##_sync(emulator::active_lanes, value, operand, width); \
  }

EMULATOR_SHUFFLE(__shfl)
EMULATOR_SHUFFLE(__shfl_up)
EMULATOR_SHUFFLE(__shfl_down)
EMULATOR_SHUFFLE(__shfl_xor)

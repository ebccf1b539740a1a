#include <hip/hip_runtime.h>
#include <hip/hip_bf16.h>
#include <hip/hip_bfloat16.h>
#include <hip/hip_complex.h>
#include <hip/hip_cooperative_groups.h>
#include <hip/hip_fp16.h>
#include <hip/hip_math_constants.h>
#include "hip/hip_vector_types.h"

namespace cg = cooperative_groups;

__global__ void k(float* x) {
  const __half2 halves = __hfma2(__floats2half2_rn(x[0], x[1]), __float2half2_rn(2), __half2());
  __hip_bfloat16 one = __float2bfloat16(x[2]);
  one += __hfma(one, one, -one) * one;
  const __hip_bfloat162 two = __hadd2(__bfloat162bfloat162(one), {one, __hmax(one, one)});
  float sum = __low2float(halves) + __bfloat1622float2(two).y + float(hip_bfloat16(x[3]));
  sum += hipCabsf(make_hipFloatComplex(HIP_PI_F, sum)) + (one < two.x);
  const auto tile = cg::tiled_partition<16>(cg::this_thread_block());
  sum += tile.shfl_down(sum, 1) + __shfl_xor(sum, 1) + __shfl_down_sync(~0ull, sum, 1);
  unsafeAtomicAdd(x + hipThreadIdx_x, sum);
}

// One warp multiplies A (16 rows of 32 bytes) by B, given transposed (8 rows of 32 bytes).
#include "ptx.cuh"

template <class Sum, class Multiply>
__device__ void multiply(Sum* c, const uint4* a, const uint4* b, Multiply mma) {
  __shared__ uint4 a_rows[16][2], b_rows[8][2];
  int lane = threadIdx.x;
  cp_async_16(&a_rows[lane / 2][lane % 2], a + lane);
  // Zero fill: the last 4 bytes of each half row of B are left out.
  if (lane < 16) cp_async_16(&b_rows[lane / 2][lane % 2], b + lane, 12);
  cp_async_commit();
  cp_async_wait<0>();
  __syncwarp();
  unsigned a_fragment[4], b_fragment[2];
  ldmatrix_x4(a_fragment, &a_rows[lane % 16][lane / 16]);
  ldmatrix_x2(b_fragment, &b_rows[lane % 8][lane / 8 % 2]);
  Sum sums[4] = {1, 1, 1, 1};
  mma(sums, a_fragment, b_fragment);
  for (int i = 0; i < 4; i++) c[(lane / 4 + i / 2 * 8) * 8 + lane % 4 * 2 + i % 2] = sums[i];
}

extern "C" __global__ void float16(float* c, const uint4* a, const uint4* b) {
  multiply(c, a, b, mma_m16n8k16_f16);
}

extern "C" __global__ void bfloat16(float* c, const uint4* a, const uint4* b) {
  multiply(c, a, b, mma_m16n8k16_bf16);
}

extern "C" __global__ void int8(int* c, const uint4* a, const uint4* b) {
  multiply(c, a, b, mma_m16n8k32_s8);
}

// Transposes each of four 8x8 matrices.
extern "C" __global__ void transposes(unsigned* out, const uint4* in) {
  __shared__ uint4 rows[32];
  rows[threadIdx.x] = in[threadIdx.x];
  __syncwarp();
  unsigned four[4], two[2];
  ldmatrix_x4_trans(four, &rows[threadIdx.x]);
  ldmatrix_x2_trans(two, &rows[16 + threadIdx.x % 16]);
  for (int i = 0; i < 4; i++) out[i * 32 + threadIdx.x] = four[i];
  for (int i = 0; i < 2; i++) out[(4 + i) * 32 + threadIdx.x] = two[i];
}

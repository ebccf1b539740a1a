// Sums each row with one block, as a user would with NVIDIA's libraries.
#include <stdint.h>
#if USE_CUB
#include <cub/block/block_reduce.cuh>
#elif USE_COOPERATIVE_GROUPS
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#endif

__device__ float block_sum(float value) {
#if USE_CUB
  using Reduce = cub::BlockReduce<float, block_size_x>;
  __shared__ Reduce::TempStorage storage;
  return Reduce(storage).Sum(value);
#else
  __shared__ float warp_sums[block_size_x / 32];
#if USE_COOPERATIVE_GROUPS
  namespace cg = cooperative_groups;
  value = cg::reduce(cg::tiled_partition<32>(cg::this_thread_block()), value, cg::plus<float>());
#else
  // The emulator has neither library.
  for (int lanes = 16; lanes; lanes /= 2) value += __shfl_xor_sync(0xffffffff, value, lanes);
#endif
  if (threadIdx.x % 32 == 0) warp_sums[threadIdx.x / 32] = value;
  __syncthreads();
  float sum = 0;
  for (float each : warp_sums) sum += each;
  return sum;
#endif
}

__global__ void row_sums(float* sums, const float* rows, int columns) {
  const float* row = rows + int64_t(blockIdx.x) * columns;
  float sum = 0;
  constexpr int kUnroll = unroll_count;
#pragma unroll kUnroll
  for (int column = threadIdx.x; column < columns; column += block_size_x) sum += row[column];
  sum = block_sum(sum);
  if (threadIdx.x == 0) sums[blockIdx.x] = sum;
}

#include <hip/hip_runtime.h>

// A workgroup sums one row: each wave with shuffles, and then the waves' sums from shared memory.
// `lanes` is the number of lanes that the shuffles cover. 0 asks the compiler, and is always
// right. 32 is what a kernel from CUDA assumes, and misses half of each wave on an MI300X.
__global__ __launch_bounds__(block_size_x) void row_sums(float* sums, const float* values,
                                                         int columns) {
  __shared__ float partial[block_size_x / 32];
  const float* row = values + size_t(blockIdx.x) * columns;
  float sum = 0;
#pragma unroll loop_unroll_factor
  for (int column = threadIdx.x; column < columns; column += block_size_x) sum += row[column];

  for (int step = (lanes ? lanes : warpSize) / 2; step > 0; step /= 2) {
    sum += __shfl_down(sum, step);
  }
  if (threadIdx.x % warpSize == 0) partial[threadIdx.x / warpSize] = sum;
  __syncthreads();

  if (threadIdx.x == 0) {
    for (int wave = 1; wave < block_size_x / warpSize; wave++) sum += partial[wave];
    sums[blockIdx.x] = sum;
  }
}

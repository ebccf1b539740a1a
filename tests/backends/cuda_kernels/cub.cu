#include <float.h>
#include <math.h>
#include <limits>
#include <type_traits>
#include <string>
#include <vector>
#include <cub/cub.cuh>
#include <cstdint>

__global__ void k(float* y, const float* x) {
  using Reduce = cub::BlockReduce<float, 128>;
  using Scan = cub::BlockScan<float, 128>;
  using Sort = cub::BlockRadixSort<float, 128, 2>;
  __shared__ union {
    Reduce::TempStorage reduce;
    Scan::TempStorage scan;
    Sort::TempStorage sort;
    cub::WarpReduce<float>::TempStorage warp[4];
  } storage;
  static_assert(std::is_same<cuda::std::uint64_t, size_t>::value);
  float items[2];
  cub::LoadDirectBlocked(threadIdx.x, x, items);
  Sort(storage.sort).Sort(items);
  __syncthreads();
  Scan(storage.scan).InclusiveSum(items, items);
  __syncthreads();
  float sum = cub::WarpReduce<float>(storage.warp[threadIdx.x / 32]).Sum(items[0]);
  __syncthreads();
  y[blockIdx.x] = std::fmin(Reduce(storage.reduce).Sum(sum), FLT_MAX) + (sum == INFINITY) + pow(2, 3);
}

#include <stdint.h>
#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>
namespace cg = cooperative_groups;

__global__ void k(float* y, const float* x) {
  __shared__ float staged[256];
  cg::thread_block block = cg::this_thread_block();
  cg::memcpy_async(block, staged, x, sizeof staged);
  cg::wait(block);
  auto warp = cg::tiled_partition<32>(block);
  float value = staged[block.thread_rank()];
  uint64_t i = cg::this_grid().thread_rank();
  y[i] = cg::reduce(warp, value, cg::plus<float>()) + cg::inclusive_scan(warp, value);
}

// Enough of cooperative groups to see how a kernel is launched. Blocks run one at a time here, so
// only a grid of one block can synchronise.
#pragma once

namespace cooperative_groups {

struct grid_group {
  unsigned thread_rank() const { return blockIdx.x * blockDim.x + threadIdx.x; }
  void sync() const {
    if (gridDim.x * gridDim.y * gridDim.z > 1) __trap();
    __syncthreads();
  }
};

inline grid_group this_grid() { return {}; }

}  // namespace cooperative_groups

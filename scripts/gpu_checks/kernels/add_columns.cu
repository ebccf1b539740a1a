// y = scale * x + column, a tile at a time. The answer depends on where each element of a box lies.
#include "tensor_copies.h"

__device__ void add_to_tile(const CUtensorMap* y, const CUtensorMap* x, float scale) {
  __shared__ alignas(1024) float tile[tile_y * tile_x];
  const int left = blockIdx.x * tile_x, top = blockIdx.y * tile_y;
  load_box(tile, x, left, top, sizeof tile);
  for (int i = threadIdx.x; i < tile_y * tile_x; i += blockDim.x) {
    const int place = swizzle ? i ^ (i / 32 % (swizzle ? swizzle / 16 : 1) * 4) : i;
    tile[place] = scale * tile[place] + (left + i % tile_x);
  }
  store_box(tile, y, left, top);
}

// The scalar comes first, so that a launcher has to leave a gap before the map.
__global__ void add_columns(float scale, const __grid_constant__ CUtensorMap y,
                            const __grid_constant__ CUtensorMap x) {
  add_to_tile(&y, &x, scale);
}

__global__ void add_columns_by_pointer(float scale, const CUtensorMap* y, const CUtensorMap* x) {
  add_to_tile(y, x, scale);
}

// C = A B on tensor cores, in f16 with f32 sums, with a choice of planted bugs.
// M is any size; N and K are multiples of the tile. Four warps share a tile of 32 by 32.
#include "ptx.cuh"

enum Bug {
  none,
  missing_barrier,
  divergent_barrier,
  wait_too_late,
  copy_too_early,
  wrong_ldmatrix,
  read_past_end,
  write_past_end,
  misaligned_rows,
};

constexpr int tile = 32, stages = 3;
constexpr int stride = tile + (BUG == misaligned_rows ? 4 : 8);
using Tile = unsigned short[tile][stride];

__device__ void start_tile(Tile& to, const unsigned short* from, int columns, int rows_left) {
  int row = threadIdx.x / 4, column = threadIdx.x % 4 * 8;
  bool inside = row < rows_left || BUG == read_past_end;
  cp_async_16(&to[row][column], inside ? from + row * columns + column : from, inside ? 16 : 0);
}

extern "C" __global__ void matmul(float* c, const unsigned short* a, const unsigned short* b,
                                  int m, int n, int k) {
  extern __shared__ __align__(16) Tile tiles[][2];
  int lane = threadIdx.x % 32, warp_row = threadIdx.x / 64 * 16;
  int warp_column = threadIdx.x / 32 % 2 * 16;
  int top = blockIdx.y * tile, left = blockIdx.x * tile, steps = k / tile;
  auto start_step = [&](int step) {
    if (step < steps) {
      start_tile(tiles[step % stages][0], a + top * k + step * tile, k, m - top);
      start_tile(tiles[step % stages][1], b + step * tile * n + left, n, tile);
    }
    cp_async_commit();
  };

  float sums[2][4] = {};
  for (int step = 0; step < stages - 1; step++) start_step(step);
  for (int step = 0; step < steps; step++) {
    if (BUG == copy_too_early) start_step(step + stages - 1);
    cp_async_wait<stages - 2 + (BUG == wait_too_late || BUG == copy_too_early)>();
    if (BUG != missing_barrier && (BUG != divergent_barrier || threadIdx.x >= 16)) __syncthreads();
    if (BUG != copy_too_early) start_step(step + stages - 1);
    for (int depth = 0; depth < tile; depth += 16) {
      unsigned a_fragment[4], b_fragment[2];
      ldmatrix_x4(a_fragment,
                  &tiles[step % stages][0][warp_row + lane % 16][depth + lane / 16 * 8]);
      for (int half = 0; half < 2; half++) {
        const void* row = &tiles[step % stages][1][depth + lane % 16][warp_column + half * 8];
        if (BUG == wrong_ldmatrix) ldmatrix_x2(b_fragment, row);
        else ldmatrix_x2_trans(b_fragment, row);
        mma_m16n8k16_f16(sums[half], a_fragment, b_fragment);
      }
    }
  }

  for (int i = 0; i < 8; i++) {
    int row = top + warp_row + lane / 4 + i % 4 / 2 * 8;
    int column = left + warp_column + i / 4 * 8 + lane % 4 * 2 + i % 2;
    if (row < m || BUG == write_past_end) c[row * n + column] = sums[i / 4][i % 4];
  }
}

// A warp's tile of the product, on tensor cores. It is made of 16x16 blocks, each of which takes
// two mma.sync for every 32 bytes of K.
#pragma once
#include "matmul_tiles.cuh"

class SubgroupTile {
  static constexpr int kBlocksM = kSubgroupTileM / 16, kBlocksN = kSubgroupTileN / 16;
  static constexpr int kSliceK = 32 / kElementBytes, kSlices = TILE_K / kSliceK;
  static_assert(kSlices % 2 == 0, "the slices of a step alternate between two sets of fragments");
  // ldmatrix transposes only 16-bit elements. It hands a lane two rows of two columns of an 8-bit
  // KxN matrix, so the bytes of two loads are regrouped into an even and an odd column of four rows.
  static constexpr bool kRegroupsBytes = kElementBytes == 1 && !TRANSPOSE_B;

  struct Fragments {
    unsigned a[kBlocksM][4], b[kBlocksN][4];
  };

  Accumulator sums[kBlocksM][kBlocksN][2][4] = {};
  unsigned lane, start_a, start_b;
  int first_row, first_column;

  template <class Ring>
  __device__ __forceinline__ void load(Fragments& fragments, const Ring& ring, int slice) const {
    Place a = ring.in_a(start_a), b = ring.in_b(start_b);
#pragma unroll
    for (int i = 0; i < kBlocksM; ++i) {
      ldmatrix_x4(fragments.a[i], TileA::move(a, 16 * i, 32 * slice).address());
    }
#pragma unroll
    for (int j = 0; j < kBlocksN; ++j) {
      if constexpr (TRANSPOSE_B) {
        ldmatrix_x4(fragments.b[j], TileB::move(b, 16 * j, 32 * slice).address());
      } else {
        Place rows = TileB::move(b, kSliceK * slice, 16 * kElementBytes * j);
        ldmatrix_x4_trans(fragments.b[j], rows.address());
      }
    }
  }

  __device__ __forceinline__ void multiply(const Fragments& fragments) {
#pragma unroll
    for (int j = 0; j < kBlocksN; ++j) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const unsigned(&loaded)[4] = fragments.b[j];
        unsigned b[2] = {loaded[2 * half], loaded[2 * half + 1]};
        if constexpr (kRegroupsBytes) {
          b[0] = __byte_perm(loaded[0], loaded[1], half ? 0x7531 : 0x6420);
          b[1] = __byte_perm(loaded[2], loaded[3], half ? 0x7531 : 0x6420);
        }
#pragma unroll
        for (int turn = 0; turn < kBlocksM; ++turn) {
          // Back and forth, so that each instruction shares an operand with the one before.
          int i = half ? kBlocksM - 1 - turn : turn;
          MMA(sums[i][j][half], fragments.a[i], b);
        }
      }
    }
  }

 public:
  struct RowOrderB {
    // For regrouping, the first load takes rows 0, 1, 4, 5, ... of 16 and the second 2, 3, 6, 7, ...
    static __device__ __forceinline__ int source_row(int row) {
      return kRegroupsBytes ? (row & ~14) | (row & 6) << 1 | (row & 8) >> 2 : row;
    }
  };

  __device__ __forceinline__ SubgroupTile(unsigned lane, int first_row, int first_column)
      : lane(lane), first_row(first_row), first_column(first_column) {
    start_a = TileA::offset(first_row + lane % 16, lane / 16 * 16);
    if constexpr (TRANSPOSE_B) {
      start_b = TileB::offset(first_column + lane / 16 * 8 + lane % 8, lane / 8 % 2 * 16);
    } else {
      start_b = TileB::offset(lane % kSliceK, first_column * kElementBytes + lane / kSliceK * 16);
    }
  }

  // Each slice is multiplied while the next one's fragments load, across the barrier too.
  __device__ __forceinline__ void accumulate(Pipeline<RowOrderB>& ring, int steps) {
    // Copies spread over a step leave room for ldmatrix, but two stages have no slack for that.
    constexpr int kCopySlices = STAGES > 2 ? kSlices - 1 : 1;
    Fragments fragments[2];
    ring.advance();
    load(fragments[0], ring, 0);
#pragma unroll 1
    for (int step = 0; step < steps; ++step) {
#pragma unroll
      for (int slice = 0; slice < kSlices; ++slice) {
        if (slice == kSlices - 1) ring.advance();
        load(fragments[(slice + 1) % 2], ring, (slice + 1) % kSlices);
        if (slice < kCopySlices) ring.refill<kCopySlices>(slice);
        multiply(fragments[slice % 2]);
      }
    }
  }

  __device__ __forceinline__ void store(Accumulator* matrix, const Work& work) const {
    bool odd = lane % 2;
    int row = work.m + first_row + lane / 4;
    int column = work.n + first_column + (kRegroupsBytes ? lane % 4 * 4 : odd * 8 + (lane & 2) * 2);
#pragma unroll
    for (int i = 0; i < 2 * kBlocksM; ++i) {
#pragma unroll
      for (int j = 0; j < kBlocksN; ++j) {
        Accumulator quad[4];
#pragma unroll
        for (int e = 0; e < 2; ++e) {
          Accumulator left = sums[i / 2][j][0][i % 2 * 2 + e];
          Accumulator right = sums[i / 2][j][1][i % 2 * 2 + e];
          if constexpr (kRegroupsBytes) {
            quad[2 * e] = left;
            quad[2 * e + 1] = right;
          } else {
            // Neighbouring lanes trade a pair, so that each has four consecutive columns.
            Accumulator traded = __shfl_xor_sync(0xffffffffu, odd ? left : right, 1);
            quad[e] = odd ? traded : left;
            quad[2 + e] = odd ? right : traded;
          }
        }
        store_quad(matrix, row + 8 * i, column + 16 * j, quad);
      }
    }
  }
};

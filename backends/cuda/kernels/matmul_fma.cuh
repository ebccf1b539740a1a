// A warp's tile of the product, in registers. Its lanes stand 4x8. A lane holds every fourth row
// and four consecutive columns in every 32, and reads shared memory four elements at a time.
#pragma once
#include "matmul_tiles.cuh"

class SubgroupTile {
  static constexpr int kRows = kSubgroupTileM / 4, kQuads = kSubgroupTileN / 32;
  // Unrolling more terms would outgrow the instruction cache.
  static constexpr int kUnrolled = TILE_K < 16 ? TILE_K : 16;

  Accumulator sums[kRows][kQuads][4] = {};
  unsigned start_a, start_b;
  int row, column;

  template <class Element>
  static __device__ __forceinline__ Accumulator widen(Element element) {
    if constexpr (sizeof(Element) == 1) {
      return element;
    } else {
      return to_float(element);
    }
  }

  static __device__ __forceinline__ void load(Accumulator (&quad)[4], Place from) {
    Vector<Input, 4> elements = *reinterpret_cast<const Vector<Input, 4>*>(from.address());
#pragma unroll
    for (int e = 0; e < 4; ++e) quad[e] = widen(elements.at[e]);
  }

  static __device__ __forceinline__ Place deeper_in_b(Place start, unsigned k) {
    return TRANSPOSE_B ? TileB::move(start, 0, k * kElementBytes) : TileB::move(start, k, 0);
  }

  // Adds four terms.
  __device__ __forceinline__ void multiply(Place in_a, Place in_b) {
    Accumulator a[kRows][4];
#pragma unroll
    for (int i = 0; i < kRows; ++i) load(a[i], TileA::move(in_a, 4 * i, 0));
#pragma unroll
    for (int j = 0; j < kQuads; ++j) {
      Accumulator b[4][4];
#pragma unroll
      for (int r = 0; r < 4; ++r) {
        load(b[r], TRANSPOSE_B ? TileB::move(in_b, 32 * j + 8 * r, 0)
                               : TileB::move(in_b, r, 32 * j * kElementBytes));
      }
#pragma unroll
      for (int depth = 0; depth < 4; ++depth) {
#pragma unroll
        for (int i = 0; i < kRows; ++i) {
#pragma unroll
          for (int e = 0; e < 4; ++e) {
            sums[i][j][e] += a[i][depth] * (TRANSPOSE_B ? b[e][depth] : b[depth][e]);
          }
        }
      }
    }
  }

 public:
  struct RowOrderB {
    // A lane's four rows of an NxK matrix lie eight apart, so that eight lanes read adjacent rows.
    static __device__ __forceinline__ int source_row(int row) {
      return TRANSPOSE_B ? (row & ~31) | (row & 7) << 2 | (row & 24) >> 3 : row;
    }
  };

  __device__ __forceinline__ SubgroupTile(unsigned lane, int first_row, int first_column)
      : row(first_row + lane / 8), column(first_column + lane % 8 * 4) {
    start_a = TileA::offset(row, 0);
    start_b = TRANSPOSE_B ? TileB::offset(first_column + lane % 8, 0)
                          : TileB::offset(0, column * kElementBytes);
  }

  __device__ __forceinline__ void accumulate(Pipeline<RowOrderB>& ring, int steps) {
#pragma unroll 1
    for (int step = 0; step < steps; ++step) {
      ring.advance();
      ring.refill();
#pragma unroll 1
      for (unsigned first = 0; first < TILE_K; first += kUnrolled) {
        Place a = TileA::move(ring.in_a(start_a), 0, first * kElementBytes);
        Place b = deeper_in_b(ring.in_b(start_b), first);
#pragma unroll
        for (int k = 0; k < kUnrolled; k += 4) {
          multiply(TileA::move(a, 0, k * kElementBytes), deeper_in_b(b, k));
        }
      }
    }
  }

  __device__ __forceinline__ void store(Accumulator* matrix, const Work& work) const {
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
#pragma unroll
      for (int j = 0; j < kQuads; ++j) {
        store_quad(matrix, work.m + row + 4 * i, work.n + column + 32 * j, sums[i][j]);
      }
    }
  }
};

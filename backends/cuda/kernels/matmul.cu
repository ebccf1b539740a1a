// C = A B. A workgroup computes one TILE_M x TILE_N tile over one of SPLIT_K parts of K.
#ifdef MMA
#include "matmul_mma.cuh"
#else
#include "matmul_fma.cuh"
#endif

constexpr long long kMatrixElements = (long long)SIZE_M * SIZE_N;
constexpr long long kResultElements = BATCH * kMatrixElements;

// Consecutive workgroups go down a band of GROUP_M rows of tiles, column by column. Those that run
// together then share their rows of A and their columns of B in the L2 cache.
__device__ __forceinline__ Work find_work(unsigned workgroup) {
  constexpr unsigned kTilesM = (SIZE_M + TILE_M - 1) / TILE_M;
  constexpr unsigned kTilesN = (SIZE_N + TILE_N - 1) / TILE_N;
  constexpr unsigned kTiles = kTilesM * kTilesN, kBandTiles = GROUP_M * kTilesN;
  constexpr long long kSteps = (SIZE_K + TILE_K - 1) / TILE_K;
  unsigned tile = workgroup % kTiles;
  unsigned top = tile / kBandTiles * GROUP_M, in_band = tile % kBandTiles;
  unsigned height = kTilesM % GROUP_M && top + GROUP_M > kTilesM ? kTilesM - top : GROUP_M;
  Work work;
  work.batch = BATCH > 1 ? workgroup / kTiles / SPLIT_K : 0;
  work.part = workgroup / kTiles % SPLIT_K;
  work.m = (top + in_band % height) * TILE_M;
  work.n = in_band / height * TILE_N;
  int first_step = kSteps * work.part / SPLIT_K;
  work.k = first_step * TILE_K;
  work.steps = kSteps * (work.part + 1) / SPLIT_K - first_step;
  return work;
}

// `results` is C, or with SPLIT_K above 1 as many arrays of C's shape.
extern "C" __global__ void __launch_bounds__(WORKGROUP_SIZE, 1)
    matmul(const Input* __restrict__ a, const Input* __restrict__ b,
           Accumulator* __restrict__ results) {
  extern __shared__ __align__(128) unsigned char shared[];
  Work work = find_work(blockIdx.x);
  Pipeline<SubgroupTile::RowOrderB> ring(a, b, shared, work);
  unsigned subgroup = threadIdx.x / 32;
  SubgroupTile tile(threadIdx.x % 32, subgroup / SUBGROUP_N_COUNT * kSubgroupTileM,
                    subgroup % SUBGROUP_N_COUNT * kSubgroupTileN);
  tile.accumulate(ring, work.steps);
  ring.drain();
  tile.store(results + work.part * kResultElements + work.batch * kMatrixElements, work);
}

#if SPLIT_K > 1
// Adds the parts in a fixed order, so that every run gives the same bits.
extern "C" __global__ void __launch_bounds__(MERGE_WORKGROUP_SIZE)
    merge_splits(const Accumulator* __restrict__ parts, Accumulator* __restrict__ c) {
  using Piece = Vector<Accumulator, MERGE_WIDTH>;
  constexpr unsigned kPieces = kResultElements / MERGE_WIDTH;
  unsigned index = blockIdx.x * MERGE_WORKGROUP_SIZE + threadIdx.x;
  if (index >= kPieces) return;
  Piece sum = {};
#pragma unroll 8
  for (unsigned part = 0; part < SPLIT_K; ++part) {
    Piece piece = reinterpret_cast<const Piece*>(parts)[part * kPieces + index];
#pragma unroll
    for (int e = 0; e < MERGE_WIDTH; ++e) sum.at[e] += piece.at[e];
  }
  reinterpret_cast<Piece*>(c)[index] = sum;
}
#endif

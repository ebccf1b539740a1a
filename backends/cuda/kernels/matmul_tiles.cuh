// How the tiles of A and B lie in shared memory, and how they get there.
#pragma once
#include "elements.cuh"
#include "ptx.cuh"

typedef signed char i8;
typedef int i32;
typedef INPUT Input;
typedef ACCUMULATOR Accumulator;

constexpr int kElementBytes = sizeof(Input);
constexpr int kSubgroupTileM = TILE_M / SUBGROUP_M_COUNT;
constexpr int kSubgroupTileN = TILE_N / SUBGROUP_N_COUNT;

// Where a tile starts in the product, and how many steps of TILE_K its workgroup takes.
struct Work {
  unsigned batch, part;
  int m, n, k, steps;
};

// An address in shared memory. `base` is a multiple of 128 bytes and holds what is constant. Were
// the stage part of it too, the compiler would keep every sum of a constant and an offset in a
// register of its own.
struct Place {
  unsigned char* base;
  unsigned offset;

  __device__ __forceinline__ unsigned char* address() const { return base + offset; }
};

template <int Bytes> struct Bits;
template <> struct Bits<16> { using Type = uint4; };
template <> struct Bits<8> { using Type = uint2; };
template <> struct Bits<4> { using Type = unsigned; };
template <> struct Bits<2> { using Type = unsigned short; };
template <> struct Bits<1> { using Type = unsigned char; };

// A row-major tile whose 16-byte chunks are permuted within each 128-byte line. One chunk from
// each of eight consecutive rows then covers all 32 banks, and so do eight consecutive chunks.
template <int Rows, int Columns>
struct SharedTile {
  static constexpr int kRows = Rows, kColumns = Columns;
  static constexpr int kRowBytes = Columns * kElementBytes;
  static constexpr int kBytes = Rows * kRowBytes;

  static __device__ __forceinline__ unsigned offset(unsigned row, unsigned byte) {
    constexpr unsigned kLineBytes = kRowBytes > 128 ? kRowBytes : 128;
    constexpr unsigned kChunks = kRowBytes > 128 ? 8 : kRowBytes / 16;
    unsigned linear = row * kRowBytes + byte;
    return linear ^ (linear / kLineBytes % kChunks * 16);
  }

  // The place `rows` and `bytes` on from `start`, whose row and byte share no bit with them. The
  // permutation is linear in those bits, so most of a constant move becomes an immediate.
  static __device__ __forceinline__ Place move(Place start, unsigned rows, unsigned bytes) {
    unsigned distance = offset(rows, bytes);
    return {start.base + (distance & ~0x70u), start.offset ^ (distance & 0x70u)};
  }
};

using TileA = SharedTile<TILE_M, TILE_K>;
using TileB = SharedTile<TRANSPOSE_B ? TILE_N : TILE_K, TRANSPOSE_B ? TILE_K : TILE_N>;
constexpr int kStageBytes = TileA::kBytes + TileB::kBytes;

// A row order gives the matrix row that a tile row holds. It may only permute the bits of a row.
struct RowsInOrder {
  static __device__ __forceinline__ int source_row(int row) { return row; }
};

// One thread's share of copying a matrix's tiles, one after another along K. Whatever lies outside
// the matrix becomes zeros.
template <class Tile, int MatrixRows, int MatrixColumns, bool RowsAreK, class RowOrder>
class TileCopier {
  static constexpr long long kPitch = (long long)MatrixColumns * kElementBytes;
  // The widest load that every row is aligned for. It lies wholly inside a row or wholly outside.
  static constexpr int kLoadBytes = kPitch % 16 ? kPitch & -kPitch : 16;
  static constexpr int kCopyBytes = kLoadBytes < 4 ? 4 : kLoadBytes;
  static constexpr int kRoundBytes = WORKGROUP_SIZE * kCopyBytes;
  static constexpr int kRounds = (Tile::kBytes + kRoundBytes - 1) / kRoundBytes;
  using Load = typename Bits<kLoadBytes>::Type;

  const unsigned char* source;
  unsigned destination;
  int rows_left, columns_left;

  __device__ __forceinline__ bool inside(int row, int column) const {
    return (MatrixRows % Tile::kRows == 0 || row < rows_left) &&
           (MatrixColumns % Tile::kColumns == 0 || column < columns_left);
  }

  __device__ __forceinline__ void copy_round(Place start, int round, bool wanted) const {
    int tile_row = round * kRoundBytes / Tile::kRowBytes;
    int byte = round * kRoundBytes % Tile::kRowBytes;
    int row = RowOrder::source_row(tile_row), column = byte / kElementBytes;
    unsigned char* to = Tile::move(start, tile_row, byte).address();
    const unsigned char* from = source + row * kPitch + byte;
    if constexpr (ASYNC_COPY && kLoadBytes == 16) {
      cp_async_16(to, from, wanted && inside(row, column) ? 16 : 0);
    } else if constexpr (kLoadBytes >= 4) {
      Load words = {};
      if (wanted && inside(row, column)) words = *reinterpret_cast<const Load*>(from);
      *reinterpret_cast<Load*>(to) = words;
    } else {
      unsigned word = 0;
#pragma unroll
      for (int first = 0; first < 4; first += kLoadBytes) {
        bool present = wanted && inside(row, column + first / kElementBytes);
        word |= (present ? *reinterpret_cast<const Load*>(from + first) : 0u) << 8 * first;
      }
      *reinterpret_cast<unsigned*>(to) = word;
    }
  }

 public:
  __device__ __forceinline__ TileCopier(const Input* matrices, unsigned batch, int row, int column) {
    unsigned tile_row = threadIdx.x * kCopyBytes / Tile::kRowBytes;
    unsigned byte = threadIdx.x * kCopyBytes % Tile::kRowBytes;
    row += RowOrder::source_row(tile_row);
    column += byte / kElementBytes;
    source = reinterpret_cast<const unsigned char*>(matrices + column) +
             ((long long)batch * MatrixRows + row) * kPitch;
    destination = Tile::offset(tile_row, byte);
    rows_left = MatrixRows - row;
    columns_left = MatrixColumns - column;
  }

  // Copies one of `Slices` even shares of the tile. A tile that is not wanted is not read.
  template <int Slices>
  __device__ __forceinline__ void copy(Place tile, int slice, bool wanted) const {
    if (Tile::kBytes < kRoundBytes && threadIdx.x >= Tile::kBytes / kCopyBytes) return;
    int first = (slice * kRounds + Slices - 1) / Slices;
    int end = ((slice + 1) * kRounds + Slices - 1) / Slices;
    // Copies that pass through registers would spill if all were in flight at once.
    constexpr int kInFlight = ASYNC_COPY && kLoadBytes == 16 ? kRounds : kLoadBytes > 4 ? 4 : 8;
    Place start = {tile.base, tile.offset + destination};
#pragma unroll kInFlight
    for (int round = first; round < end; ++round) copy_round(start, round, wanted);
  }

  __device__ __forceinline__ void advance() {
    source += RowsAreK ? TILE_K * kPitch : TILE_K * kElementBytes;
    (RowsAreK ? rows_left : columns_left) -= TILE_K;
  }
};

// A ring of STAGES pairs of tiles. One is read while the copies into the others are in flight.
// Every step commits a group, even past the end of K, so the number to wait for is a constant.
template <class RowOrderB>
class Pipeline {
  TileCopier<TileA, SIZE_M, SIZE_K, false, RowsInOrder> a;
  TileCopier<TileB, TRANSPOSE_B ? SIZE_N : SIZE_K, TRANSPOSE_B ? SIZE_K : SIZE_N, !TRANSPOSE_B,
             RowOrderB>
      b;
  unsigned char* shared;
  int steps_to_copy;
  unsigned written = 0, read = (STAGES - 1) * kStageBytes;

  static __device__ __forceinline__ unsigned after(unsigned stage) {
    return stage == (STAGES - 1) * kStageBytes ? 0 : stage + kStageBytes;
  }

 public:
  __device__ __forceinline__ Pipeline(const Input* a_matrices, const Input* b_matrices,
                                      unsigned char* shared, const Work& work)
      : a(a_matrices, work.batch, work.m, work.k),
        b(b_matrices, work.batch, TRANSPOSE_B ? work.n : work.k, TRANSPOSE_B ? work.k : work.n),
        shared(shared),
        steps_to_copy(work.steps) {
#pragma unroll 1
    for (int stage = 0; stage < STAGES - 1; ++stage) refill();
  }

  // Starts copying a slice of the next tiles into the stage that was read before the current one.
  template <int Slices = 1>
  __device__ __forceinline__ void refill(int slice = 0) {
    a.template copy<Slices>({shared, written}, slice, steps_to_copy > 0);
    b.template copy<Slices>({shared + TileA::kBytes, written}, slice, steps_to_copy > 0);
    if (slice < Slices - 1) return;
    if constexpr (ASYNC_COPY) cp_async_commit();
    a.advance();
    b.advance();
    --steps_to_copy;
    written = after(written);
  }

  // Moves on to the next stage once it is full and every thread has left the current one.
  __device__ __forceinline__ void advance() {
    if constexpr (ASYNC_COPY) cp_async_wait<STAGES - 2>();
    __syncthreads();
    read = after(read);
  }

  // No copy may still be writing when the workgroup gives up its shared memory.
  __device__ __forceinline__ void drain() const {
    if constexpr (ASYNC_COPY) cp_async_wait<0>();
  }

  // Places in the tiles that are being read.
  __device__ __forceinline__ Place in_a(unsigned offset) const { return {shared, read + offset}; }
  __device__ __forceinline__ Place in_b(unsigned offset) const {
    return {shared + TileA::kBytes, read + offset};
  }
};

// Stores four consecutive elements of a result, in the widest pieces that its rows are aligned for.
__device__ __forceinline__ void store_quad(Accumulator* matrix, int row, int column,
                                           const Accumulator (&quad)[4]) {
  constexpr int kWidth = SIZE_N % 4 ? SIZE_N & -SIZE_N : 4;
  if (SIZE_M % TILE_M && row >= SIZE_M) return;
  Accumulator* start = matrix + (long long)row * SIZE_N + column;
#pragma unroll
  for (int first = 0; first < 4; first += kWidth) {
    typename Bits<4 * kWidth>::Type piece;
    memcpy(&piece, quad + first, sizeof piece);
    // The compiler splits a plain store into four when it loses track of the alignment.
    if (SIZE_N % TILE_N == 0 || column + first < SIZE_N) {
      __stwb(reinterpret_cast<decltype(piece)*>(start + first), piece);
    }
  }
}

// Applies an elementwise op and a cast, and moves each element as the folded chain INDEX_MAP says.
// The result is walked as batches of ROWS x COLUMNS, whose columns are contiguous in memory.
#include "elements.cuh"

#if WIDE_OFFSETS
typedef unsigned long long Offset;
#else
typedef unsigned Offset;
#endif
typedef int i32;
typedef signed char i8;

// The result travels as bits, which is all that padding, staging and storing need.
#if OUTPUT_BYTES == 4
typedef unsigned Bits;
#elif OUTPUT_BYTES == 2
typedef unsigned short Bits;
#else
typedef unsigned char Bits;
#endif

#if MOVES_BITS
typedef Bits Input;
__device__ __forceinline__ Bits compute(Input x) { return x; }
#else
typedef INPUT Input;
__device__ __forceinline__ Bits bits_of(f32 x) { return __float_as_uint(x); }
template <class Narrow> __device__ __forceinline__ Bits bits_of(Narrow x) { return x.bits; }

__device__ __forceinline__ Bits compute(Input element) {
#if FLOAT_INPUT
  float x = to_float(element);
  [[maybe_unused]] float wrapping = x;
#else
  int x = element;
  [[maybe_unused]] unsigned wrapping = x;
#endif
#if OP_RELU
  x = x < 0 ? 0 : x;
#elif OP_NEGATE
  x = -wrapping;
#elif OP_ABS && FLOAT_INPUT
  x = fabsf(x);
#elif OP_ABS
  x = x < 0 ? -wrapping : wrapping;
#elif OP_SQUARE
  x = wrapping * wrapping;
#elif OP_SCALE
  x = wrapping * FACTOR;
#endif
#if FLOAT_OUTPUT
  return bits_of(from_float<OUTPUT>(float(x)));
#elif FLOAT_INPUT
  // The conversion saturates at 32 bits, and turns NaN into 0.
  int whole = __float2int_rz(x);
  return OUTPUT_BYTES == 1 ? (whole < -128 ? -128 : whole > 127 ? 127 : whole) : whole;
#else
  return x;
#endif
}
#endif

typedef Vector<Input, LOAD_WIDTH> Inputs;
typedef Vector<Bits, STORE_WIDTH> Outputs;
constexpr unsigned TILE = TILE_ROWS * TILE_COLUMNS;
constexpr unsigned THREAD_ELEMENTS = TILE / WORKGROUP_SIZE;

struct Mapped {
  Offset source, target;
  bool in_result, in_input;
};

__device__ __forceinline__ Mapped locate(Offset tile, unsigned row_in_tile, unsigned column_in_tile) {
  [[maybe_unused]] const Offset batch = tile / Offset(COLUMN_TILES) / Offset(ROW_TILES);
  [[maybe_unused]] const Offset row =
      tile / Offset(COLUMN_TILES) % Offset(ROW_TILES) * TILE_ROWS + row_in_tile;
  [[maybe_unused]] const Offset column = tile % Offset(COLUMN_TILES) * TILE_COLUMNS + column_in_tile;
  const bool in_result = (ROWS % TILE_ROWS == 0 || row < ROWS) &&
                         (COLUMNS % TILE_COLUMNS == 0 || column < COLUMNS);
  INDEX_MAP
  return {source, target, in_result, in_result && inside};
}

// The threads of a workgroup take consecutive vectors of WIDTH, along the rows or the columns. A
// thread's share and a step's have no bit in common, so the compiler folds the steps into constants.
template <unsigned WIDTH, bool ALONG_ROWS>
struct Spot {
  unsigned row, column;

  __device__ __forceinline__ Spot(unsigned thread, unsigned element) {
    constexpr unsigned LENGTH = ALONG_ROWS ? TILE_ROWS : TILE_COLUMNS;
    const unsigned mine = thread * WIDTH;
    const unsigned step = element / WIDTH * WIDTH * WORKGROUP_SIZE + element % WIDTH;
    const unsigned along = mine % LENGTH + step % LENGTH, across = mine / LENGTH + step / LENGTH;
    row = ALONG_ROWS ? along : across;
    column = ALONG_ROWS ? across : along;
  }
  __device__ __forceinline__ unsigned position() const { return row * TILE_COLUMNS + column; }
};

// Every load is issued before the first value is used.
template <class Walk>
__device__ __forceinline__ void load(const Input* input, Offset tile, Bits (&held)[THREAD_ELEMENTS]) {
  constexpr unsigned LOADS = THREAD_ELEMENTS / LOAD_WIDTH;
  Inputs loaded[LOADS] = {};
  bool in_input[LOADS];
#pragma unroll
  for (unsigned k = 0; k < LOADS; k++) {
    const Walk spot(threadIdx.x, k * LOAD_WIDTH);
    const Mapped mapped = locate(tile, spot.row, spot.column);
    in_input[k] = mapped.in_input;
    if (in_input[k]) loaded[k] = *reinterpret_cast<const Inputs*>(input + mapped.source);
  }
#pragma unroll
  for (unsigned i = 0; i < THREAD_ELEMENTS; i++) {
    const Bits bits = compute(loaded[i / LOAD_WIDTH].at[i % LOAD_WIDTH]);
    held[i] = !HAS_PADDING || in_input[i / LOAD_WIDTH] ? bits : Bits(PAD_BITS);
  }
}

template <class Walk>
__device__ __forceinline__ void store(Bits* output, Offset tile, const Bits (&held)[THREAD_ELEMENTS]) {
#pragma unroll
  for (unsigned first = 0; first < THREAD_ELEMENTS; first += STORE_WIDTH) {
    Outputs values;
#pragma unroll
    for (unsigned i = 0; i < STORE_WIDTH; i++) values.at[i] = held[first + i];
    const Walk spot(threadIdx.x, first);
    const Mapped mapped = locate(tile, spot.row, spot.column);
    if (mapped.in_result) *reinterpret_cast<Outputs*>(output + mapped.target) = values;
  }
}

#if SCOPE_DISPATCH
#define KERNEL relayout_dispatch
typedef Spot<VECTOR_WIDTH, false> LoadWalk;
typedef LoadWalk StoreWalk;
#else
#define KERNEL relayout_workgroup
typedef Spot<LOAD_WIDTH, LOADS_ALONG_ROWS> LoadWalk;
typedef Spot<STORE_WIDTH, false> StoreWalk;

// SLOT is linear, so each access costs one XOR with a constant.
template <class Walk>
__device__ __forceinline__ unsigned& word(unsigned* staged, unsigned element) {
  const unsigned mine = Walk(threadIdx.x, 0).position(), step = Walk(0, element).position();
  const unsigned byte = SLOT(mine) * 4 ^ SLOT(step) * 4;
  return *reinterpret_cast<unsigned*>(reinterpret_cast<char*>(staged) + byte);
}
#endif

extern "C" __global__ void __launch_bounds__(WORKGROUP_SIZE)
KERNEL(const Input* __restrict__ input, Bits* __restrict__ output) {
  Offset tile = blockIdx.x;
  do {
    Bits held[THREAD_ELEMENTS];
    load<LoadWalk>(input, tile, held);
#if SCOPE_WORKGROUP
    __shared__ unsigned staged[TILE];
    if (TILES > WORKGROUPS) __syncthreads();
#pragma unroll
    for (unsigned i = 0; i < THREAD_ELEMENTS; i++) word<LoadWalk>(staged, i) = held[i];
    __syncthreads();
#pragma unroll
    for (unsigned i = 0; i < THREAD_ELEMENTS; i++) held[i] = word<StoreWalk>(staged, i);
#endif
    store<StoreWalk>(output, tile, held);
  } while (TILES > WORKGROUPS && (tile += WORKGROUPS) < TILES);
}

// Applies an elementwise op and a cast, and moves each element as the folded chain INDEX_MAP says.
// The result is walked as batches of ROWS x COLUMNS, whose columns are contiguous in memory.
#include "elements.h"

#if WIDE_OFFSETS
typedef ulong Offset;
#else
typedef uint Offset;
#endif
typedef uchar uchar1;

// Elements travel as bits, which is all that loading, padding, staging and storing need.
#define BITS_4 uint
#define BITS_2 ushort
#define BITS_1 uchar
#define INPUT_BITS WIDE(BITS_, INPUT_BYTES)
#define OUTPUT_BITS WIDE(BITS_, OUTPUT_BYTES)
#define VECTOR_OF(type, width) WIDE(type, width)
typedef INPUT_BITS Input;
typedef OUTPUT_BITS Bits;
typedef VECTOR_OF(INPUT_BITS, LOAD_WIDTH) Inputs;
typedef VECTOR_OF(OUTPUT_BITS, STORE_WIDTH) Outputs;

static inline float decode_f32(uint bits) { return as_float(bits); }
static inline float decode_f16(ushort bits) { return vload_half(0, (const half*)&bits); }
static inline float decode_bf16(ushort bits) { return as_float((uint)bits << 16); }
static inline int decode_i32(uint bits) { return as_int(bits); }
static inline int decode_i8(uchar bits) { return as_char(bits); }

static inline uint encode_f32(float x) { return as_uint(x); }
static inline ushort encode_f16(float x) {
  ushort bits;
  vstore_half_rte(x, 0, (half*)&bits);
  return bits;
}
static inline ushort encode_bf16(float x) {
  return isnan(x) ? 0x7fff : (as_uint(x) + 0x7fff + (as_uint(x) >> 16 & 1)) >> 16;
}
// Some drivers' saturating conversions do not turn NaN into 0.
static inline int encode_i32(float x) { return isnan(x) ? 0 : convert_int_sat(x); }
static inline char encode_i8(float x) { return convert_char_sat(encode_i32(x)); }

static inline Bits compute(Input element) {
#if MOVES_BITS
  return element;
#else
#if FLOAT_INPUT
  float x = WIDE(decode_, INPUT)(element), wrapping = x;
#else
  int x = WIDE(decode_, INPUT)(element);
  uint wrapping = x;
#endif
#if OP_RELU
  x = x < 0 ? 0 : x;
#elif OP_NEGATE
  x = -wrapping;
#elif OP_ABS && FLOAT_INPUT
  x = fabs(x);
#elif OP_ABS
  x = x < 0 ? -wrapping : wrapping;
#elif OP_SQUARE
  x = wrapping * wrapping;
#elif OP_SCALE
  x = wrapping * FACTOR;
#endif
#if FLOAT_INPUT || FLOAT_OUTPUT
  return WIDE(encode_, OUTPUT)((float)x);
#else
  return x;
#endif
#endif
}

#define TILE (TILE_ROWS * TILE_COLUMNS)
#define THREAD_ELEMENTS (TILE / WORKGROUP_SIZE)

typedef struct {
  Offset source, target;
  bool in_result, in_input;
} Mapped;

// A position in a tile is its row * TILE_COLUMNS + its column.
static inline Mapped locate(Offset tile, uint position) {
  const Offset batch = tile / COLUMN_TILES / ROW_TILES;
  const Offset row = tile / COLUMN_TILES % ROW_TILES * TILE_ROWS + position / TILE_COLUMNS;
  const Offset column = tile % COLUMN_TILES * TILE_COLUMNS + position % TILE_COLUMNS;
  const bool in_result =
      (ROWS % TILE_ROWS == 0 | row < ROWS) & (COLUMNS % TILE_COLUMNS == 0 | column < COLUMNS);
  INDEX_MAP
  return (Mapped){source, target, in_result, in_result & inside};
}

// The threads of a workgroup take consecutive vectors of `width`, along the rows or the columns.
static inline uint position_of(uint thread, uint element, uint width, bool along_rows) {
  uint rank = (element / width * WORKGROUP_SIZE + thread) * width + element % width;
  return along_rows ? rank % TILE_ROWS * TILE_COLUMNS + rank / TILE_ROWS : rank;
}

static inline void load(const __global Input* input, Mapped mapped, Bits* held) {
  union { Inputs all; Input at[LOAD_WIDTH]; } lanes = {(Inputs)(0)};
  if (mapped.in_input) lanes.all = *(const __global Inputs*)(input + mapped.source);
#pragma unroll
  for (uint i = 0; i < LOAD_WIDTH; i++)
    held[i] = !HAS_PADDING | mapped.in_input ? compute(lanes.at[i]) : PAD_BITS;
}

static inline void store(__global Bits* output, Mapped mapped, const Bits* held) {
  union { Outputs all; Bits at[STORE_WIDTH]; } lanes;
#pragma unroll
  for (uint i = 0; i < STORE_WIDTH; i++) lanes.at[i] = held[i];
  if (mapped.in_result) *(__global Outputs*)(output + mapped.target) = lanes.all;
}

#if SCOPE_DISPATCH
#define KERNEL relayout_dispatch
#else
#define KERNEL relayout_workgroup
#endif

__kernel __attribute__((reqd_work_group_size(WORKGROUP_SIZE, 1, 1)))
void KERNEL(const __global Input* restrict input, __global Bits* restrict output) {
#if SCOPE_WORKGROUP
  __local uint staged[TILE];
#endif
  const uint thread = get_local_id(0);
  Offset tile = get_group_id(0);
#if TILES > WORKGROUPS
  for (; tile < TILES; tile += WORKGROUPS)
#endif
  {
#if SCOPE_DISPATCH
    for (uint first = 0; first < THREAD_ELEMENTS; first += VECTOR_WIDTH) {
      const uint position = position_of(thread, first, VECTOR_WIDTH, false);
      Bits held[VECTOR_WIDTH];
#pragma unroll
      for (uint i = 0; i < VECTOR_WIDTH; i += LOAD_WIDTH)
        load(input, locate(tile, position + i), held + i);
#pragma unroll
      for (uint i = 0; i < VECTOR_WIDTH; i += STORE_WIDTH)
        store(output, locate(tile, position + i), held + i);
    }
#else
    for (uint first = 0; first < THREAD_ELEMENTS; first += LOAD_WIDTH) {
      const uint position = position_of(thread, first, LOAD_WIDTH, LOADS_ALONG_ROWS);
      Bits held[LOAD_WIDTH];
      load(input, locate(tile, position), held);
#pragma unroll
      for (uint i = 0; i < LOAD_WIDTH; i++)
        staged[SLOT(position + i * (LOADS_ALONG_ROWS ? TILE_COLUMNS : 1))] = held[i];
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    for (uint first = 0; first < THREAD_ELEMENTS; first += STORE_WIDTH) {
      const uint position = position_of(thread, first, STORE_WIDTH, false);
      Bits held[STORE_WIDTH];
#pragma unroll
      for (uint i = 0; i < STORE_WIDTH; i++) held[i] = staged[SLOT(position + i)];
      store(output, locate(tile, position), held);
    }
#if TILES > WORKGROUPS
    barrier(CLK_LOCAL_MEM_FENCE);
#endif
#endif
  }
}

// C = A B. A workgroup computes one TILE_M x TILE_N tile over one of SPLIT_K parts of K.
//
// Tiles of A and B pass through local memory, widened to the accumulator's type, with B always
// K x N. The lanes of a subgroup stand LANES_M x LANES_N. Each holds every LANES_M-th row and every
// LANES_N-th vector of columns of the subgroup's tile in registers.
#include "elements.h"

typedef char i8;
typedef INPUT Input;
typedef SCALAR Scalar;
typedef WIDE(SCALAR, VECTOR_WIDTH) Columns;
typedef WIDE(SCALAR, DEPTH_WIDTH) Depths;
typedef WIDE(SCALAR, COPY_WIDTH) Run;

typedef char char1;
#define convert_int1 convert_int
#define LOAD_i8(width, pointer) \
  PASTE(convert_int, width)(*(const __global PASTE(char, width)*)(pointer))

#define UNALIGNED(pointer) WIDE(vload, COPY_WIDTH)(0, pointer)
#define UNALIGNED_f32(pointer) UNALIGNED(pointer)
#define UNALIGNED_f16(pointer) WIDE(vload_half, COPY_WIDTH)(0, (const __global half*)(pointer))
#define UNALIGNED_bf16(pointer) \
  WIDE(as_float, COPY_WIDTH)(WIDE(convert_uint, COPY_WIDTH)(UNALIGNED(pointer)) << 16)
#define UNALIGNED_i8(pointer) WIDE(convert_int, COPY_WIDTH)(UNALIGNED(pointer))

#define CEIL_DIV(a, b) (((a) + (b) - 1) / (b))
#define INLINE static inline __attribute__((always_inline))

#define SUBGROUP_TILE_M (TILE_M / SUBGROUP_M_COUNT)
#define SUBGROUP_TILE_N (TILE_N / SUBGROUP_N_COUNT)
#define THREAD_ROWS (SUBGROUP_TILE_M / LANES_M)
#define THREAD_VECTORS (SUBGROUP_TILE_N / LANES_N / VECTOR_WIDTH)
#define PITCH_A (TILE_K + PADDING)
#define PITCH_B (TILE_N + PADDING)
#define STAGE_SIZE (TILE_M * PITCH_A + TILE_K * PITCH_B)
#define RUNS_A (TILE_M * TILE_K / COPY_WIDTH)
#define RUNS_B (TILE_N * TILE_K / COPY_WIDTH)
#define RESULT_ELEMENTS ((long)BATCH * SIZE_M * SIZE_N)

// A GPU keeps prefetched runs in registers only if their loops are unrolled. A CPU's threads are
// few and have many runs each, which would take long to compile.
#if UNROLL_COPIES
#define UNROLL_RUNS _Pragma("unroll")
#else
#define UNROLL_RUNS _Pragma("unroll 1")
#endif
#define FOR_EACH_RUN(count)                                                 \
  UNROLL_RUNS                                                               \
  for (uint turn = 0, run = thread; turn < CEIL_DIV(count, WORKGROUP_SIZE); \
       ++turn, run += WORKGROUP_SIZE)                                       \
    if (count >= WORKGROUP_SIZE || run < count)

// Consecutive workgroups go down a band of GROUP_M rows of tiles, column by column. Those that run
// together then share their rows of A and their columns of B in the cache.
#define TILES_M CEIL_DIV(SIZE_M, TILE_M)
#define TILES_N CEIL_DIV(SIZE_N, TILE_N)
INLINE int2 tile_origin(uint tile) {
  uint top = tile / (GROUP_M * TILES_N) * GROUP_M, in_band = tile % (GROUP_M * TILES_N);
  uint height = TILES_M % GROUP_M != 0 && top + GROUP_M > TILES_M ? TILES_M - top : GROUP_M;
  return (int2)((top + in_band % height) * TILE_M, in_band / height * TILE_N);
}

// COPY_WIDTH consecutive elements of a row, with zeros for those outside the matrix.
INLINE Run read_run(const __global Input* matrix, int rows, int columns, int2 place) {
  if (place.x >= rows || place.y >= columns) return 0;
  const __global Input* start = matrix + (long)place.x * columns + place.y;
  if (columns % COPY_WIDTH == 0) return LOAD(INPUT, COPY_WIDTH, start);
  if (place.y + COPY_WIDTH <= columns) return WIDE(UNALIGNED_, INPUT)(start);
  union { Run run; Scalar at[COPY_WIDTH]; } tail = {(Run)0};
  for (int e = 0; e < columns % COPY_WIDTH; ++e) tail.at[e] = LOAD(INPUT, 1, start + e);
  return tail.run;
}

// The row and column, as the matrix has them, at which a run of a tile starts.
INLINE int2 place_in_a(uint run) {
  return (int2)(run / (TILE_K / COPY_WIDTH), run % (TILE_K / COPY_WIDTH) * COPY_WIDTH);
}

INLINE int2 place_in_b(uint run) {
#if TRANSPOSE_B
  // Two runs from each row in turn use whole memory sectors, and transpose into distinct banks.
  const uint pair = TILE_K > COPY_WIDTH ? 2 : 1;
  return (int2)(run / pair % TILE_N, (run / pair / TILE_N * pair + run % pair) * COPY_WIDTH);
#else
  return (int2)(run / (TILE_N / COPY_WIDTH), run % (TILE_N / COPY_WIDTH) * COPY_WIDTH);
#endif
}

INLINE Run read_a(const __global Input* a, int m, int k, uint run) {
  return read_run(a, SIZE_M, SIZE_K, (int2)(m, k) + place_in_a(run));
}

INLINE Run read_b(const __global Input* b, int n, int k, uint run) {
  return TRANSPOSE_B ? read_run(b, SIZE_N, SIZE_K, (int2)(n, k) + place_in_b(run))
                     : read_run(b, SIZE_K, SIZE_N, (int2)(k, n) + place_in_b(run));
}

INLINE void write_a(__local Scalar* stage, uint run, Run values) {
  int2 place = place_in_a(run);
  *(__local Run*)(stage + place.x * PITCH_A + place.y) = values;
}

INLINE void write_b(__local Scalar* stage, uint run, Run values) {
  __local Scalar* tile = stage + TILE_M * PITCH_A;
  int2 place = place_in_b(run);
#if TRANSPOSE_B
  union { Run run; Scalar at[COPY_WIDTH]; } column = {values};
#pragma unroll
  for (int e = 0; e < COPY_WIDTH; ++e) tile[(place.y + e) * PITCH_B + place.x] = column.at[e];
#else
  *(__local Run*)(tile + place.x * PITCH_B + place.y) = values;
#endif
}

INLINE void multiply(Columns sums[THREAD_ROWS][THREAD_VECTORS], const __local Scalar* stage,
                     int row, int column) {
  const __local Scalar* a = stage + row * PITCH_A;
  const __local Scalar* b = stage + TILE_M * PITCH_A + column;
#pragma unroll 2
  for (int k = 0; k < TILE_K; k += DEPTH_WIDTH) {
    union { Depths all; Scalar at[DEPTH_WIDTH]; } left[THREAD_ROWS];
#pragma unroll
    for (int i = 0; i < THREAD_ROWS; ++i) {
      left[i].all = *(const __local Depths*)(a + i * LANES_M * PITCH_A);
    }
#pragma unroll
    for (int depth = 0; depth < DEPTH_WIDTH; ++depth) {
#pragma unroll
      for (int j = 0; j < THREAD_VECTORS; ++j) {
        Columns right = ((const __local Columns*)(b + depth * PITCH_B))[j * LANES_N];
#pragma unroll
        for (int i = 0; i < THREAD_ROWS; ++i) sums[i][j] += left[i].at[depth] * right;
      }
    }
    a += DEPTH_WIDTH;
    b += DEPTH_WIDTH * PITCH_B;
  }
}

INLINE void store(__global Scalar* matrix, int row, int column, Columns values) {
  if (SIZE_M % TILE_M != 0 && row >= SIZE_M) return;
  if (SIZE_N % TILE_N != 0 && column >= SIZE_N) return;
  __global Scalar* start = matrix + (long)row * SIZE_N + column;
  if (SIZE_N % VECTOR_WIDTH == 0) {
    *(__global Columns*)start = values;
  } else if (column + VECTOR_WIDTH <= SIZE_N) {
    WIDE(vstore, VECTOR_WIDTH)(values, 0, start);
  } else {
    union { Columns all; Scalar at[VECTOR_WIDTH]; } tail = {values};
    for (int e = 0; e < SIZE_N % VECTOR_WIDTH; ++e) start[e] = tail.at[e];
  }
}

// `results` is C, or with SPLIT_K above 1 as many arrays of C's shape.
__kernel __attribute__((reqd_work_group_size(WORKGROUP_SIZE, 1, 1)))
void matmul(const __global Input* restrict a, const __global Input* restrict b,
            __global Scalar* restrict results) {
  __local Scalar stages[STAGES * STAGE_SIZE] __attribute__((aligned(4 * PADDING)));
  const uint thread = get_local_id(0), workgroup = get_group_id(0);
  const uint subgroup = thread / (LANES_M * LANES_N), lane = thread % (LANES_M * LANES_N);
  const int row = subgroup / SUBGROUP_N_COUNT * SUBGROUP_TILE_M + lane / LANES_N;
  const int column = subgroup % SUBGROUP_N_COUNT * SUBGROUP_TILE_N + lane % LANES_N * VECTOR_WIDTH;
  const int2 origin = tile_origin(workgroup % (TILES_M * TILES_N));
  const long part = workgroup / (TILES_M * TILES_N) % SPLIT_K;
  const long batch = workgroup / (TILES_M * TILES_N) / SPLIT_K;
  const int first_step = CEIL_DIV(SIZE_K, TILE_K) * part / SPLIT_K;
  const int end_step = CEIL_DIV(SIZE_K, TILE_K) * (part + 1) / SPLIT_K;
  a += batch * SIZE_M * SIZE_K;
  b += batch * SIZE_N * SIZE_K;

  Columns sums[THREAD_ROWS][THREAD_VECTORS];
#pragma unroll
  for (int i = 0; i < THREAD_ROWS * THREAD_VECTORS; ++i) {
    sums[i / THREAD_VECTORS][i % THREAD_VECTORS] = 0;
  }

#if STAGES == 1
  for (int step = first_step; step < end_step; ++step) {
    FOR_EACH_RUN(RUNS_A) write_a(stages, run, read_a(a, origin.x, step * TILE_K, run));
    FOR_EACH_RUN(RUNS_B) write_b(stages, run, read_b(b, origin.y, step * TILE_K, run));
    barrier(CLK_LOCAL_MEM_FENCE);
    multiply(sums, stages, row, column);
    barrier(CLK_LOCAL_MEM_FENCE);
  }
#else
  // A step's loads are in flight while the step before it is multiplied.
  for (int step = first_step; step <= end_step; ++step) {
    Run runs_a[CEIL_DIV(RUNS_A, WORKGROUP_SIZE)], runs_b[CEIL_DIV(RUNS_B, WORKGROUP_SIZE)];
    if (step < end_step) {
      FOR_EACH_RUN(RUNS_A) runs_a[turn] = read_a(a, origin.x, step * TILE_K, run);
      FOR_EACH_RUN(RUNS_B) runs_b[turn] = read_b(b, origin.y, step * TILE_K, run);
    }
    if (step > first_step) multiply(sums, stages + (~step & 1) * STAGE_SIZE, row, column);
    if (step < end_step) {
      FOR_EACH_RUN(RUNS_A) write_a(stages + (step & 1) * STAGE_SIZE, run, runs_a[turn]);
      FOR_EACH_RUN(RUNS_B) write_b(stages + (step & 1) * STAGE_SIZE, run, runs_b[turn]);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
  }
#endif

  results += part * RESULT_ELEMENTS + batch * SIZE_M * SIZE_N;
#pragma unroll
  for (int i = 0; i < THREAD_ROWS; ++i) {
#pragma unroll
    for (int j = 0; j < THREAD_VECTORS; ++j) {
      store(results, origin.x + row + i * LANES_M, origin.y + column + j * LANES_N * VECTOR_WIDTH,
            sums[i][j]);
    }
  }
}

#if SPLIT_K > 1
typedef WIDE(SCALAR, MERGE_WIDTH) Piece;

// Adds the parts in a fixed order, so that every run gives the same bits.
__kernel __attribute__((reqd_work_group_size(MERGE_WORKGROUP_SIZE, 1, 1)))
void merge_splits(const __global Piece* restrict parts, __global Piece* restrict c) {
  const uint pieces = RESULT_ELEMENTS / MERGE_WIDTH, index = get_global_id(0);
  if (index >= pieces) return;
  Piece sum = 0;
  for (uint part = 0; part < SPLIT_K; ++part) sum += parts[part * pieces + index];
  c[index] = sum;
}
#endif

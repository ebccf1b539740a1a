// Reduces each row of a ROWS x COLUMNS matrix. A thread keeps BATCH vectors of partial results,
// walks its row in steps of PARTIAL_REDUCTION columns, and meets the other threads only at the end.
#include "elements.cuh"

#if OP_SUM
#define IDENTITY 0.0f
#elif OP_MAX || OP_ARGMAX
#define IDENTITY __uint_as_float(0xff800000u)
#define HOLDS_AGAINST >=
#else
#define IDENTITY __uint_as_float(0x7f800000u)
#define HOLDS_AGAINST <=
#endif

constexpr long long NO_INDEX = 0x7fffffffffffffffLL;
constexpr unsigned ALL_LANES = 0xffffffffu;
typedef Vector<ELEMENT, VECTOR_WIDTH> Elements;

#if OP_ARGMAX || OP_ARGMIN
#define FINDS_INDEX 1
typedef long long Output;
#else
typedef float Output;
#endif

// The compiler drops `index` where nothing reads it.
struct Partial {
  float value;
  long long index;
};

#if !OP_SUM
// As in NumPy, NaN beats every number, and nothing beats NaN.
__device__ __forceinline__ bool beats(float a, float b) { return !(b HOLDS_AGAINST a) && b == b; }
#endif

__device__ __forceinline__ Partial combine(Partial a, Partial b) {
#if OP_SUM
  return {a.value + b.value, 0};
#elif FINDS_INDEX
  return beats(b.value, a.value) || (!beats(a.value, b.value) && b.index < a.index) ? b : a;
#else
  return beats(b.value, a.value) ? b : a;
#endif
}

template <int LANES>
__device__ __forceinline__ Partial reduce_lanes(Partial mine) {
#pragma unroll
  for (int distance = LANES / 2; distance > 0; distance /= 2) {
    Partial other = {__shfl_xor_sync(ALL_LANES, mine.value, distance), 0};
#if FINDS_INDEX
    other.index = __shfl_xor_sync(ALL_LANES, mine.index, distance);
#endif
    mine = combine(mine, other);
  }
  return mine;
}

// Reduces over each group of THREADS neighbours. The group's first thread gets the result.
template <int THREADS, int BLOCK>
__device__ __forceinline__ Partial reduce_threads(Partial mine) {
  mine = reduce_lanes<(THREADS < 32 ? THREADS : 32)>(mine);
  if constexpr (THREADS > 32) {
    constexpr int WARPS = THREADS / 32;
    __shared__ float values[BLOCK / 32];
    if (threadIdx.x % 32 == 0) values[threadIdx.x / 32] = mine.value;
#if FINDS_INDEX
    __shared__ long long indices[BLOCK / 32];
    if (threadIdx.x % 32 == 0) indices[threadIdx.x / 32] = mine.index;
#endif
    __syncthreads();
    const int warp = threadIdx.x / THREADS * WARPS + threadIdx.x % WARPS;
    mine.value = values[warp];
#if FINDS_INDEX
    mine.index = indices[warp];
#endif
    mine = reduce_lanes<WARPS>(mine);
  }
  return mine;
}

// The destination's initial value enters here and nowhere else.
__device__ __forceinline__ void finish(Partial total, const float* initial, Output* output) {
#if FINDS_INDEX
  *output = total.index;
#else
  *output = combine({*initial, 0}, total).value;
#endif
}

struct Accumulator {
  float values[BATCH][VECTOR_WIDTH];
  // The step at which each value was found. The layout turns it into a column at the end.
  int steps[BATCH][VECTOR_WIDTH];
};

// Takes in one step. `origin` is the thread's first column at step 0.
template <bool MASKED>
__device__ __forceinline__ void accumulate(Accumulator& into, const ELEMENT* row, int origin, int step) {
  // All loads are issued before the first is used.
  Elements loaded[BATCH];
#pragma unroll
  for (int b = 0; b < BATCH; ++b) {
    const long long column = (long long)step * PARTIAL_REDUCTION + origin + CONSTANT_INDEX(b, 0);
    if (!MASKED || (column >= 0 && column + VECTOR_WIDTH <= COLUMNS)) {
      loaded[b] = *reinterpret_cast<const Elements*>(row + column);
    } else {
#pragma unroll
      for (int e = 0; e < VECTOR_WIDTH; ++e) {
        const bool inside = !ROWS_ARE_WHOLE_VECTORS && column + e >= 0 && column + e < COLUMNS;
        loaded[b].at[e] = inside ? row[column + e] : from_float<ELEMENT>(IDENTITY);
      }
    }
  }
#pragma unroll
  for (int b = 0; b < BATCH; ++b) {
#pragma unroll
    for (int e = 0; e < VECTOR_WIDTH; ++e) {
      const float value = to_float(loaded[b].at[e]);
#if OP_SUM
      into.values[b][e] += value;
#else
      if (beats(value, into.values[b][e])) {
        into.values[b][e] = value;
        into.steps[b][e] = step;
      }
#endif
    }
  }
}

extern "C" __global__ void __launch_bounds__(WORKGROUP_SIZE)
reduce_rows(const ELEMENT* __restrict__ input, const float* __restrict__ initial,
            Output* __restrict__ output, float* __restrict__ partial_values,
            long long* __restrict__ partial_indices) {
  const long long part = blockIdx.x % SPLIT;
  const long long own_row =
      (long long)(blockIdx.x / SPLIT) * (WORKGROUP_SIZE / ROW_THREADS) + threadIdx.x / ROW_THREADS;
  // Threads past the last row repeat it, because shuffles and barriers need every thread.
  const long long row = own_row < ROWS ? own_row : ROWS - 1;
  const ELEMENT* row_start = input + row * COLUMNS;
  // Starting this many columns early aligns every vector load, whatever the row's length.
  const int lead = ROWS_ARE_ALIGNED ? 0 : row * COLUMNS % VECTOR_WIDTH;
  const int origin = (int)THREAD_OFFSET(threadIdx.x) - lead;
  int step = part * STEPS / SPLIT;
  const int end = (part + 1) * STEPS / SPLIT;
  const int whole_steps = (lead + COLUMNS) / PARTIAL_REDUCTION;

  Accumulator accumulator;
#pragma unroll
  for (int i = 0; i < BATCH * VECTOR_WIDTH; ++i) {
    accumulator.values[i / VECTOR_WIDTH][i % VECTOR_WIDTH] = IDENTITY;
    accumulator.steps[i / VECTOR_WIDTH][i % VECTOR_WIDTH] = step;
  }
  if (lead > 0 && step == 0) accumulate<true>(accumulator, row_start, origin, step++);
  // BATCH sets the loads in flight. Unrolling would multiply it behind the search's back.
#pragma unroll 1
  for (; step < end && step < whole_steps; ++step) accumulate<false>(accumulator, row_start, origin, step);
  if (step < end && (!ROWS_ARE_ALIGNED || COLUMNS % PARTIAL_REDUCTION != 0)) {
    accumulate<true>(accumulator, row_start, origin, step);
  }

  Partial total = {IDENTITY, NO_INDEX};
#pragma unroll
  for (int i = 0; i < BATCH * VECTOR_WIDTH; ++i) {
    const int b = i / VECTOR_WIDTH, e = i % VECTOR_WIDTH;
    const long long column =
        (long long)accumulator.steps[b][e] * PARTIAL_REDUCTION + origin + CONSTANT_INDEX(b, e);
    total = combine(total, {accumulator.values[b][e], column < 0 ? NO_INDEX : column});
  }
  total = reduce_threads<ROW_THREADS, WORKGROUP_SIZE>(total);
  if (threadIdx.x % ROW_THREADS != 0 || own_row >= ROWS) return;
#if SPLIT == 1
  finish(total, initial + row, output + row);
#else
  partial_values[row * SPLIT + part] = total.value;
#if FINDS_INDEX
  partial_indices[row * SPLIT + part] = total.index;
#endif
#endif
}

#if SPLIT > 1
// A second launch where atomics would do: the sum's order, and so its bits, stay the same each run.
extern "C" __global__ void __launch_bounds__(MERGE_WORKGROUP_SIZE)
merge_splits(const float* __restrict__ initial, Output* __restrict__ output,
             const float* __restrict__ partial_values, const long long* __restrict__ partial_indices) {
  const long long row = (long long)blockIdx.x * (MERGE_WORKGROUP_SIZE / MERGE_ROW_THREADS) +
                        threadIdx.x / MERGE_ROW_THREADS;
  Partial total = {IDENTITY, NO_INDEX};
  if (row < ROWS) {
#pragma unroll
    for (int round = 0; round < SPLIT / MERGE_ROW_THREADS; ++round) {
      const long long at = row * SPLIT + round * MERGE_ROW_THREADS + threadIdx.x % MERGE_ROW_THREADS;
      Partial part = {partial_values[at], 0};
#if FINDS_INDEX
      part.index = partial_indices[at];
#endif
      total = combine(total, part);
    }
  }
  total = reduce_threads<MERGE_ROW_THREADS, MERGE_WORKGROUP_SIZE>(total);
  if (threadIdx.x % MERGE_ROW_THREADS == 0 && row < ROWS) finish(total, initial + row, output + row);
}
#endif

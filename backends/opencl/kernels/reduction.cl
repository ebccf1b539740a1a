// Reduces each row of a ROWS x COLUMNS matrix. A thread keeps BATCH vectors of partial results,
// walks its row in steps of PARTIAL_REDUCTION columns, and meets the other threads only at the end.
#include "elements.h"

#if OP_SUM
#define IDENTITY 0.0f
#elif OP_MAX || OP_ARGMAX
#define IDENTITY (-INFINITY)
#define HOLDS_AGAINST >=
#else
#define IDENTITY INFINITY
#define HOLDS_AGAINST <=
#endif

// As in NumPy, NaN beats every number, and nothing beats NaN. Takes scalars and vectors.
#define BEATS(a, b) (!((b) HOLDS_AGAINST (a)) & ((b) == (b)))

#if OP_ARGMAX || OP_ARGMIN
#define FINDS_INDEX 1
typedef long Output;
#else
#define FINDS_INDEX 0
typedef float Output;
#endif

typedef WIDE(float, VECTOR_WIDTH) Values;
typedef WIDE(int, VECTOR_WIDTH) Steps;

// The compiler drops `index` where nothing reads it.
static inline void combine(float* value, long* index, float other, long other_index) {
#if OP_SUM
  *value += other;
#else
  if (BEATS(other, *value) | (FINDS_INDEX & !BEATS(*value, other) & (other_index < *index))) {
    *value = other;
    *index = other_index;
  }
#endif
}

// Reduces over each group of `threads` neighbours. The group's first thread gets the result.
// Two levels cost two barriers at most, where a tree would cost one for each halving.
static inline void reduce_threads(float* value, long* index, const int threads,
                                  __local float* values, __local long* indices) {
  const int thread = get_local_id(0), place = thread % threads;
  const int gatherers = threads > 32 ? 32 : 1;
  values[thread] = *value;
  if (FINDS_INDEX) indices[thread] = *index;
  barrier(CLK_LOCAL_MEM_FENCE);
  if (place < gatherers) {
    for (int other = thread + gatherers; other < thread - place + threads; other += gatherers) {
      combine(value, index, values[other], FINDS_INDEX ? indices[other] : 0);
    }
    values[thread] = *value;
    if (FINDS_INDEX) indices[thread] = *index;
  }
  if (gatherers == 1) return;
  barrier(CLK_LOCAL_MEM_FENCE);
  if (place == 0) {
    for (int other = thread + 1; other < thread + gatherers; ++other) {
      combine(value, index, values[other], FINDS_INDEX ? indices[other] : 0);
    }
  }
}

// The destination's initial value enters here and nowhere else.
static inline void finish(float value, long index, const __global float* initial, __global Output* output) {
  if (!FINDS_INDEX) combine(&value, &index, *initial, 0);
  *output = FINDS_INDEX ? (Output)index : (Output)value;
}

static inline Values load_masked(const __global ELEMENT* row, long column) {
  if (column >= 0 && column + VECTOR_WIDTH <= COLUMNS) return LOAD(ELEMENT, VECTOR_WIDTH, row + column);
  if (ROWS_ARE_WHOLE_VECTORS) return IDENTITY;
  float elements[VECTOR_WIDTH];
#pragma unroll 1
  for (int e = 0; e < VECTOR_WIDTH; ++e) {
    elements[e] = column + e >= 0 && column + e < COLUMNS ? LOAD(ELEMENT, 1, row + column + e) : IDENTITY;
  }
  return VLOAD(VECTOR_WIDTH)(0, elements);
}

// `steps` holds the step at which each value was found. The layout turns it into a column at the end.
static inline void accumulate(Values* values, Steps* steps, Values loaded, int step) {
#if OP_SUM
  *values += loaded;
#else
  const Steps better = BEATS(loaded, *values);
  *values = better ? loaded : *values;
  *steps = better ? (Steps)(step) : *steps;
#endif
}

#define COLUMN(step, b) ((long)(step) * PARTIAL_REDUCTION + origin + CONSTANT_INDEX(b, 0))

__kernel __attribute__((reqd_work_group_size(WORKGROUP_SIZE, 1, 1)))
void reduce_rows(const __global ELEMENT* restrict input, const __global float* restrict initial,
                 __global Output* restrict output, __global float* restrict partial_values,
                 __global long* restrict partial_indices) {
  const int thread = get_local_id(0);
  const long part = get_group_id(0) % SPLIT;
  const long own_row = get_group_id(0) / SPLIT * (WORKGROUP_SIZE / ROW_THREADS) + thread / ROW_THREADS;
  // Threads past the last row repeat it, because barriers need every thread.
  const long row = own_row < ROWS ? own_row : ROWS - 1;
  const __global ELEMENT* row_start = input + row * COLUMNS;
  // Starting this many columns early aligns every vector load, whatever the row's length.
  const int lead = ROWS_ARE_ALIGNED ? 0 : row * COLUMNS % VECTOR_WIDTH;
  const int origin = THREAD_OFFSET(thread) - lead;
  int step = part * STEPS / SPLIT;
  const int end = (part + 1) * STEPS / SPLIT;
  const int whole_end = min(end, (int)((lead + COLUMNS) / PARTIAL_REDUCTION));

  Values values[BATCH];
  Steps steps[BATCH];
#pragma unroll
  for (int b = 0; b < BATCH; ++b) {
    values[b] = IDENTITY;
    steps[b] = step;
  }
  if (lead > 0 && step == 0) {
#pragma unroll
    for (int b = 0; b < BATCH; ++b) accumulate(values + b, steps + b, load_masked(row_start, COLUMN(0, b)), 0);
    ++step;
  }
  for (; step < whole_end; ++step) {
#pragma unroll
    for (int b = 0; b < BATCH; ++b) {
      accumulate(values + b, steps + b, LOAD(ELEMENT, VECTOR_WIDTH, row_start + COLUMN(step, b)), step);
    }
  }
#if !ROWS_ARE_ALIGNED || COLUMNS % PARTIAL_REDUCTION != 0
  if (step < end) {
#pragma unroll
    for (int b = 0; b < BATCH; ++b) accumulate(values + b, steps + b, load_masked(row_start, COLUMN(step, b)), step);
  }
#endif

  float value = IDENTITY;
  long index = LONG_MAX;
#if !FINDS_INDEX
#pragma unroll
  for (int b = 1; b < BATCH; ++b) accumulate(values, steps, values[b], 0);
#endif
#pragma unroll
  for (int b = 0; b < (FINDS_INDEX ? BATCH : 1); ++b) {
    float element_values[VECTOR_WIDTH];
    int element_steps[VECTOR_WIDTH];
    VSTORE(VECTOR_WIDTH)(values[b], 0, element_values);
    VSTORE(VECTOR_WIDTH)(steps[b], 0, element_steps);
    for (int e = 0; e < VECTOR_WIDTH; ++e) {
      const long column = COLUMN(element_steps[e], b) + e;
      combine(&value, &index, element_values[e], column < 0 ? LONG_MAX : column);
    }
  }
#if ROW_THREADS > 1
  __local float shared_values[WORKGROUP_SIZE];
  __local long shared_indices[FINDS_INDEX ? WORKGROUP_SIZE : 1];
  reduce_threads(&value, &index, ROW_THREADS, shared_values, shared_indices);
#endif
  if (thread % ROW_THREADS == 0 && own_row < ROWS) {
#if SPLIT == 1
    finish(value, index, initial + row, output + row);
#else
    partial_values[row * SPLIT + part] = value;
    if (FINDS_INDEX) partial_indices[row * SPLIT + part] = index;
#endif
  }
}

#if SPLIT > 1
// A second launch where atomics would do: the sum's order, and so its bits, stay the same each run.
__kernel __attribute__((reqd_work_group_size(MERGE_WORKGROUP_SIZE, 1, 1)))
void merge_splits(const __global float* restrict initial, __global Output* restrict output,
                  const __global float* restrict partial_values,
                  const __global long* restrict partial_indices) {
  const int place = get_local_id(0) % MERGE_ROW_THREADS;
  const long row = get_global_id(0) / MERGE_ROW_THREADS;
  float value = IDENTITY;
  long index = LONG_MAX;
  if (row < ROWS) {
    for (long at = row * SPLIT + place; at < (row + 1) * SPLIT; at += MERGE_ROW_THREADS) {
      combine(&value, &index, partial_values[at], FINDS_INDEX ? partial_indices[at] : 0);
    }
  }
#if MERGE_ROW_THREADS > 1
  __local float shared_values[MERGE_WORKGROUP_SIZE];
  __local long shared_indices[FINDS_INDEX ? MERGE_WORKGROUP_SIZE : 1];
  reduce_threads(&value, &index, MERGE_ROW_THREADS, shared_values, shared_indices);
#endif
  if (place == 0 && row < ROWS) finish(value, index, initial + row, output + row);
}
#endif

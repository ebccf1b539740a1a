// Writes or adds BATCH slices of SLICE elements to the rows of the destination that `indices` name.
// The pipelines differ in which vectors a thread takes. An index out of range is skipped.
#include "elements.cuh"

#if WIDE_OFFSETS
typedef unsigned long long Offset;
#else
typedef unsigned Offset;
#endif

// Integers are unsigned here, so that sums wrap as they do in NumPy.
#if ELEMENT_I32 || ELEMENT_I8
#if ELEMENT_I32
typedef unsigned Element;
#else
typedef unsigned char Element;
#endif
typedef unsigned Sum;
#define WIDEN(element) Sum(element)
#define NARROW(sum) Element(sum)
#else
typedef ELEMENT Element;
typedef float Sum;
#define WIDEN(element) to_float(element)
#define NARROW(sum) from_float<Element>(sum)
#endif

typedef Vector<Element, VECTOR_WIDTH> Elements;
#define NOBODY (-1)

struct Place {
  Offset update, column;
};

struct Arrays {
  const Element* updates;
  const unsigned* indices;
  Element* destination;
  const int* owners;
  const int* links;

  __device__ Elements read(Offset update, Offset column) const {
    return *reinterpret_cast<const Elements*>(updates + update * SLICE + column);
  }
  __device__ Elements* target(Offset row, Offset column) const {
    return reinterpret_cast<Elements*>(destination + row * SLICE + column);
  }
};

#if CONFLICTS_ATOMIC
__device__ __forceinline__ void add_atomically(Elements* target, Elements values) {
#if ELEMENT_F32 && __CUDA_ARCH__ >= 900 && VECTOR_WIDTH == 4
  atomicAdd(reinterpret_cast<float4*>(target),
            make_float4(values.at[0], values.at[1], values.at[2], values.at[3]));
#else
#pragma unroll
  for (int i = 0; i < VECTOR_WIDTH; i++) atomicAdd(&target->at[i], values.at[i]);
#endif
}
#elif OP_ADD
// An owner also adds the updates that are linked behind it, and rounds once.
__device__ __forceinline__ Elements added(Arrays arrays, Place place, Elements old, Elements own) {
  Sum sums[VECTOR_WIDTH];
#pragma unroll
  for (int i = 0; i < VECTOR_WIDTH; i++) sums[i] = WIDEN(old.at[i]) + WIDEN(own.at[i]);
#if CONFLICTS_OWNER
  for (int next = arrays.links[place.update]; next != NOBODY; next = arrays.links[next]) {
    Elements other = arrays.read(next, place.column);
#pragma unroll
    for (int i = 0; i < VECTOR_WIDTH; i++) sums[i] += WIDEN(other.at[i]);
  }
#endif
#pragma unroll
  for (int i = 0; i < VECTOR_WIDTH; i++) old.at[i] = NARROW(sums[i]);
  return old;
}
#endif

// Each kind of load has a loop of its own, so that all of a thread's are in flight together.
__device__ __forceinline__ void move(Arrays arrays, const Place (&places)[VECTORS_PER_THREAD]) {
  bool live[VECTORS_PER_THREAD];
  unsigned rows[VECTORS_PER_THREAD];
  Elements values[VECTORS_PER_THREAD];
#pragma unroll
  for (int k = 0; k < VECTORS_PER_THREAD; k++) {
    live[k] = places[k].update < BATCH && places[k].column < SLICE;
    rows[k] = live[k] ? arrays.indices[places[k].update] : ROWS;
  }
#if CONFLICTS_OWNER
#pragma unroll
  for (int k = 0; k < VECTORS_PER_THREAD; k++) {
    int owner = rows[k] < ROWS ? arrays.owners[rows[k]] : NOBODY;
    live[k] &= owner == int(places[k].update);
    if (!live[k]) rows[k] = ROWS;
  }
#endif
#pragma unroll
  for (int k = 0; k < VECTORS_PER_THREAD; k++) {
    values[k] = {};
    if (live[k]) values[k] = arrays.read(places[k].update, places[k].column);
  }
#if OP_ADD && !CONFLICTS_ATOMIC
  Elements olds[VECTORS_PER_THREAD] = {};
#pragma unroll
  for (int k = 0; k < VECTORS_PER_THREAD; k++)
    if (rows[k] < ROWS) olds[k] = *arrays.target(rows[k], places[k].column);
#endif
#pragma unroll
  for (int k = 0; k < VECTORS_PER_THREAD; k++) {
    if (rows[k] >= ROWS) continue;
    Elements* target = arrays.target(rows[k], places[k].column);
#if CONFLICTS_ATOMIC
    add_atomically(target, values[k]);
#elif OP_ADD
    *target = added(arrays, places[k], olds[k], values[k]);
#else
    *target = values[k];
#endif
  }
}

#if PIPELINE_TILE_AND_FUSE
#define KERNEL scatter_tile_and_fuse
// A thread keeps to a few rows and a few columns, so it loads each index once.
__device__ __forceinline__ Place locate(Offset tile, unsigned k) {
  constexpr unsigned ROW_VECTORS = SLICE_TILE / VECTOR_WIDTH;
  constexpr unsigned ROW_THREADS = ROW_VECTORS < WORKGROUP_SIZE ? ROW_VECTORS : WORKGROUP_SIZE;
  constexpr unsigned ROW_STEPS = ROW_VECTORS / ROW_THREADS;
  constexpr unsigned BATCH_TILE = WORKGROUP_SIZE * VECTORS_PER_THREAD / ROW_VECTORS;
  unsigned row = k / ROW_STEPS * (WORKGROUP_SIZE / ROW_THREADS) + threadIdx.x / ROW_THREADS;
  unsigned vector = k % ROW_STEPS * ROW_THREADS + threadIdx.x % ROW_THREADS;
  return {tile / Offset(PANELS) * BATCH_TILE + row,
          tile % Offset(PANELS) * SLICE_TILE + vector * VECTOR_WIDTH};
}
#else
#define KERNEL scatter_distribute
__device__ __forceinline__ Place locate(Offset tile, unsigned k) {
  constexpr Offset ROW_VECTORS = SLICE_TILE / VECTOR_WIDTH;
  Offset vector = (tile * VECTORS_PER_THREAD + k) * WORKGROUP_SIZE + threadIdx.x;
  Offset row = vector / ROW_VECTORS, column = vector % ROW_VECTORS * VECTOR_WIDTH;
  if (PANELS == 1) return {row, column};
  return {row % BATCH, row / BATCH * Offset(SLICE_TILE) + column};
}
#endif

extern "C" __global__ void __launch_bounds__(WORKGROUP_SIZE)
KERNEL(const Element* __restrict__ updates, const unsigned* __restrict__ indices,
       Element* __restrict__ destination, const int* __restrict__ owners,
       const int* __restrict__ links) {
  Offset tile = blockIdx.x;
  do {
    Place places[VECTORS_PER_THREAD];
#pragma unroll
    for (int k = 0; k < VECTORS_PER_THREAD; k++) places[k] = locate(tile, k);
    move({updates, indices, destination, owners, links}, places);
  } while (TILES > WORKGROUPS && (tile += WORKGROUPS) < TILES);
}

#if CONFLICTS_OWNER
// Only the rows in use are cleared, since the destination may be far larger than the updates.
extern "C" __global__ void clear_owners(const unsigned* indices, int* owners, int* links) {
  unsigned update = blockIdx.x * blockDim.x + threadIdx.x;
  if (update < BATCH && indices[update] < ROWS) atomicExch(&owners[indices[update]], NOBODY);
}

extern "C" __global__ void elect_owners(const unsigned* indices, int* owners, int* links) {
  unsigned update = blockIdx.x * blockDim.x + threadIdx.x;
  if (update >= BATCH || indices[update] >= ROWS) return;
#if OP_ADD
  links[update] = atomicExch(&owners[indices[update]], int(update));
#else
  atomicMax(&owners[indices[update]], int(update));
#endif
}
#endif

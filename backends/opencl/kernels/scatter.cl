// Writes or adds BATCH slices of SLICE elements to the rows of the destination that `indices` name.
// The pipelines differ in which vectors a thread takes. An index out of range is skipped.
#include "elements.h"

#if WIDE_OFFSETS
typedef ulong Offset;
#else
typedef uint Offset;
#endif

#if ELEMENT_I8
#define BITS uchar
#elif ELEMENT_F16 || ELEMENT_BF16
#define BITS ushort
#else
#define BITS uint
#endif
typedef uchar uchar1;

// Integers are unsigned here, so that sums wrap as they do in NumPy.
#if OP_OVERWRITE || ELEMENT_I32 || ELEMENT_I8
typedef BITS Element;
typedef WIDE(BITS, VECTOR_WIDTH) Values;
#define READ(pointer) (*(const __global Values*)(pointer))
#define WRITE(values, pointer) (*(__global Values*)(pointer) = (values))
#else
typedef ELEMENT Element;
typedef WIDE(float, VECTOR_WIDTH) Values;
#define READ(pointer) LOAD(ELEMENT, VECTOR_WIDTH, pointer)
#define WRITE(values, pointer) STORE(ELEMENT, VECTOR_WIDTH, values, pointer)
#endif

#define NOBODY (-1)
#define ROW_VECTORS (SLICE_TILE / VECTOR_WIDTH)

typedef struct {
  Offset update, column;
} Place;

#if CONFLICTS_ATOMIC
static inline void add_atomically(volatile __global Element* target, Element value) {
#if ELEMENT_I32
  atomic_add(target, value);
#else
  // OpenCL 1.2 has no atomic add of floats. The first exchange doubles as an atomic read.
  uint seen = 0, assumed;
  do {
    assumed = seen;
    seen = atomic_cmpxchg((volatile __global uint*)target, assumed,
                          as_uint(as_float(assumed) + value));
  } while (seen != assumed);
#endif
}
#endif

#if PIPELINE_TILE_AND_FUSE
#define KERNEL scatter_tile_and_fuse
#define ROW_THREADS (ROW_VECTORS < WORKGROUP_SIZE ? ROW_VECTORS : WORKGROUP_SIZE)
#define ROW_STEPS (ROW_VECTORS / ROW_THREADS)
#define BATCH_TILE (WORKGROUP_SIZE * VECTORS_PER_THREAD / ROW_VECTORS)
// A thread keeps to a few rows and a few columns, so it loads each index once.
static inline Place locate(Offset tile, uint thread, uint k) {
  uint row = k / ROW_STEPS * (WORKGROUP_SIZE / ROW_THREADS) + thread / ROW_THREADS;
  uint vector = k % ROW_STEPS * ROW_THREADS + thread % ROW_THREADS;
  return (Place){tile / PANELS * BATCH_TILE + row,
                 tile % PANELS * SLICE_TILE + vector * VECTOR_WIDTH};
}
#else
#define KERNEL scatter_distribute
static inline Place locate(Offset tile, uint thread, uint k) {
  Offset vector = (tile * VECTORS_PER_THREAD + k) * WORKGROUP_SIZE + thread;
  Offset row = vector / ROW_VECTORS, column = vector % ROW_VECTORS * VECTOR_WIDTH;
  if (PANELS == 1) return (Place){row, column};
  return (Place){row % BATCH, row / BATCH * SLICE_TILE + column};
}
#endif

// The row that a thread is to write, or ROWS or more if there is none.
static inline uint row_of(Place place, const __global uint* indices, const __global int* owners) {
  if (place.update >= BATCH || place.column >= SLICE) return ROWS;
  uint row = indices[place.update];
#if CONFLICTS_OWNER
  if (row < ROWS && owners[row] != (int)place.update) return ROWS;
#endif
  return row;
}

__kernel __attribute__((reqd_work_group_size(WORKGROUP_SIZE, 1, 1)))
void KERNEL(const __global Element* restrict updates, const __global uint* restrict indices,
            __global Element* restrict destination, const __global int* restrict owners,
            const __global int* restrict links) {
  Offset tile = get_group_id(0);
  do {
    // Loads come before any store, so that all of a thread's are in flight together.
    Offset rows[VECTORS_PER_THREAD];
    Values values[VECTORS_PER_THREAD];
    for (uint k = 0; k < VECTORS_PER_THREAD; k++) {
      Place place = locate(tile, get_local_id(0), k);
      rows[k] = row_of(place, indices, owners);
      if (rows[k] >= ROWS) continue;
      values[k] = READ(updates + place.update * SLICE + place.column);
#if OP_ADD && CONFLICTS_OWNER
      for (int next = links[place.update]; next != NOBODY; next = links[next])
        values[k] += READ(updates + (Offset)next * SLICE + place.column);
#endif
#if OP_ADD && !CONFLICTS_ATOMIC
      values[k] += READ(destination + rows[k] * SLICE + place.column);
#endif
    }
    for (uint k = 0; k < VECTORS_PER_THREAD; k++) {
      if (rows[k] >= ROWS) continue;
      __global Element* target =
          destination + rows[k] * SLICE + locate(tile, get_local_id(0), k).column;
#if CONFLICTS_ATOMIC
      union { Values all; Element at[VECTOR_WIDTH]; } lanes = {values[k]};
      for (int i = 0; i < VECTOR_WIDTH; i++) add_atomically(target + i, lanes.at[i]);
#else
      WRITE(values[k], target);
#endif
    }
#if TILES > WORKGROUPS
  } while ((tile += WORKGROUPS) < TILES);
#else
  } while (false);
#endif
}

#if CONFLICTS_OWNER
// Only the rows in use are cleared, since the destination may be far larger than the updates.
__kernel void clear_owners(const __global uint* indices, __global int* owners,
                           __global int* links) {
  uint update = get_global_id(0);
  if (update < BATCH && indices[update] < ROWS) atomic_xchg(owners + indices[update], NOBODY);
}

__kernel void elect_owners(const __global uint* indices, __global int* owners,
                           __global int* links) {
  uint update = get_global_id(0);
  if (update >= BATCH || indices[update] >= ROWS) return;
#if OP_ADD
  links[update] = atomic_xchg(owners + indices[update], (int)update);
#else
  atomic_max(owners + indices[update], (int)update);
#endif
}
#endif

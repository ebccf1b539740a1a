// The emulated twin of scripts/gpu_checks/kernels/tensor_copies.h, which it replaces by its name.
#pragma once

typedef struct alignas(128) CUtensorMap_st {
  unsigned long long opaque[16];
} CUtensorMap;

namespace emulator {
void copy_box(void* shared, const void* map, int x, int y, bool is_load, unsigned bytes);
}

inline void load_box(void* shared, const CUtensorMap* map, int x, int y, unsigned bytes) {
  __syncthreads();
  if (threadIdx.x == 0) emulator::copy_box(shared, map, x, y, true, bytes);
  __syncthreads();
}

inline void store_box(void* shared, const CUtensorMap* map, int x, int y) {
  __syncthreads();
  if (threadIdx.x == 0) emulator::copy_box(shared, map, x, y, false, 0);
}

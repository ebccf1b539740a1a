// What the stand-in keeps in the opaque bytes of a CUtensorMap.
#pragma once

#include <cuda.h>

#include <cstdint>

namespace emulator {

struct TensorMap {
  static constexpr uint32_t valid = 0x544d4150;

  char* base;  // It comes first, since site/triton_twin.py reads it.
  uint64_t strides[4];
  uint32_t dims[5], box[5], mark;
  uint8_t element_strides[5], rank, element_bytes, swizzle_bytes;
  bool is_interleaved, fills_nan;
};

static_assert(sizeof(TensorMap) <= sizeof(CUtensorMap));

}  // namespace emulator

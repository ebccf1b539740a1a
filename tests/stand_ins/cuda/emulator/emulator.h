// What the driver asks of the emulator: run one grid, and say how it ended.
#pragma once

#include <cuda.h>

#include <cstring>

#include "../include/emulator/runtime.h"

namespace emulator {

constexpr int max_block_threads = 1024;
constexpr int max_shared_bytes = 227 * 1024;
constexpr int poison = 0xff;  // A NaN in every floating-point type.

struct Span {
  char* start = nullptr;
  size_t size = 0;

  bool holds(const void* address, size_t bytes) const {
    size_t offset = static_cast<const char*>(address) - start;
    return offset <= size && bytes <= size - offset;
  }

  bool is_poisoned() const {
    return size == 0 || (*start == char(poison) && memcmp(start, start + 1, size - 1) == 0);
  }
};

struct Launch {
  const Kernel* kernel;
  void* const* arguments;
  dim3 grid, block;
  size_t dynamic_shared_bytes;
  Span static_shared;
  bool reverse_order, early_copies;
};

// Explains a fault on stderr.
CUresult run(const Launch& launch);

}  // namespace emulator

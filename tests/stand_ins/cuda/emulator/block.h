// The state of the one block that is running, shared by the emulator's parts.
#pragma once

#include <vector>

#include "emulator.h"
#include "fiber.h"

namespace emulator {

constexpr Bits whole_warp = ~0u;  // Of 32 lanes, since only NVIDIA's instructions need it.

struct Thread;

// Applied once to a warp's threads, when all the lanes of `mask` have arrived.
using WarpOperation = void (*)(Thread* warp, Bits mask);

struct AsyncCopy {
  void* destination;
  char bytes[16];
  int group;
};

struct Thread {
  enum class State { runnable, at_warp_operation, at_barrier, exited };

  Fiber fiber;
  State state;
  uint3 index;
  int barrier_line;
  WarpOperation operation;
  Bits mask;
  void* operands;  // The operation's own struct, on this thread's stack.
  int committed_groups;
  std::vector<AsyncCopy> copies;
};

inline const Launch* launch;
inline Thread* current;

inline int warp_lanes() { return launch->kernel->resources.lanes; }

template <class Operands>
Operands& operands_of(Thread& thread) {
  return *static_cast<Operands*>(thread.operands);
}

// scheduler.cpp
void run_grid();
void join_warp(Bits mask, WarpOperation operation, void* operands);

// faults.cpp
[[noreturn, gnu::format(printf, 2, 3)]] void fail(CUresult error, const char* format, ...);

// shared_memory.cpp
void map_shared_memory();
void poison_shared_memory();
void check_no_shared_overrun();
void check_shared_row(const void* address, const char* instruction);

}  // namespace emulator

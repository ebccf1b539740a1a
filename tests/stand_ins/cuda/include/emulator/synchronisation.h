// Barriers, shuffles and votes.
#pragma once

#ifndef EMULATOR_LANES
#define EMULATOR_LANES 32
#endif
constexpr int warpSize = EMULATOR_LANES;

namespace emulator {
#ifdef __HIP__
using Mask = Bits;
#else
using Mask = unsigned;
#endif
}  // namespace emulator

// The line tells one barrier from another, so that threads waiting at different ones are caught.
inline void __syncthreads(int line = __builtin_LINE()) {
  emulator::sync_block(line, false, emulator::Tally::count);
}
inline int __syncthreads_count(int predicate, int line = __builtin_LINE()) {
  return emulator::sync_block(line, predicate, emulator::Tally::count);
}
inline int __syncthreads_and(int predicate, int line = __builtin_LINE()) {
  return emulator::sync_block(line, predicate, emulator::Tally::all);
}
inline int __syncthreads_or(int predicate, int line = __builtin_LINE()) {
  return emulator::sync_block(line, predicate, emulator::Tally::any);
}
inline void __syncwarp(emulator::Mask mask = -1) { emulator::sync_warp(mask); }

// One thread runs at a time, so memory is always consistent.
inline void __threadfence() {}
inline void __threadfence_block() {}
inline void __threadfence_system() {}

inline emulator::Mask __ballot_sync(emulator::Mask mask, int predicate) {
  return emulator::ballot(mask, predicate);
}
inline int __any_sync(emulator::Mask mask, int holds) { return __ballot_sync(mask, holds) != 0; }
inline int __all_sync(emulator::Mask mask, int holds) { return !__any_sync(mask, !holds); }

namespace emulator {

template <class T>
T value_of_lane(Mask mask, T value, int source_lane) {
  static_assert(sizeof(T) <= sizeof(Bits));
  Bits bits = 0;
  __builtin_memcpy(&bits, &value, sizeof value);
  bits = shuffle(mask, bits, source_lane);
  __builtin_memcpy(&value, &bits, sizeof value);
  return value;
}

}  // namespace emulator

template <class T>
T __shfl_sync(emulator::Mask mask, T value, int source, int width = warpSize) {
  int first = emulator::lane() & -width;
  return emulator::value_of_lane(mask, value, first + (source & (width - 1)));
}

template <class T>
T __shfl_up_sync(emulator::Mask mask, T value, unsigned delta, int width = warpSize) {
  int lane = emulator::lane(), source = lane - int(delta % warpSize);
  return emulator::value_of_lane(mask, value, source >= (lane & -width) ? source : lane);
}

template <class T>
T __shfl_down_sync(emulator::Mask mask, T value, unsigned delta, int width = warpSize) {
  int lane = emulator::lane(), source = lane + int(delta % warpSize);
  return emulator::value_of_lane(mask, value, source <= (lane | (width - 1)) ? source : lane);
}

// A lane may read from an earlier group of `width` lanes, but not from a later one.
template <class T>
T __shfl_xor_sync(emulator::Mask mask, T value, int flipped, int width = warpSize) {
  int lane = emulator::lane(), source = lane ^ (flipped & (warpSize - 1));
  return emulator::value_of_lane(mask, value, source <= (lane | (width - 1)) ? source : lane);
}

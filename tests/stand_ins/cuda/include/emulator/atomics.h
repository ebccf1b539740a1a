// Atomics. Threads switch only at barriers and warp operations, so plain updates are atomic.
#pragma once

#include "vectors.h"

namespace emulator {

template <class T>
struct Identity {
  using Type = T;
};

// T, but left out of template deduction, so that the argument converts as it would in CUDA.
template <class T>
using Same = typename Identity<T>::Type;

}  // namespace emulator

#define EMULATOR_ATOMIC(name, updated)            \
  template <class T>                              \
  T name(T* address, emulator::Same<T> value) {   \
    T old = *address;                             \
    *address = updated;                           \
    return old;                                   \
  }

EMULATOR_ATOMIC(atomicAdd, old + value)
EMULATOR_ATOMIC(atomicSub, old - value)
EMULATOR_ATOMIC(atomicExch, value)
EMULATOR_ATOMIC(atomicMin, value < old ? value : old)
EMULATOR_ATOMIC(atomicMax, value > old ? value : old)
EMULATOR_ATOMIC(atomicAnd, old & value)
EMULATOR_ATOMIC(atomicOr, old | value)
EMULATOR_ATOMIC(atomicXor, old ^ value)
EMULATOR_ATOMIC(atomicInc, old >= value ? 0 : old + 1)
EMULATOR_ATOMIC(atomicDec, old == 0 || old > value ? value : old - 1)

template <class T>
T atomicCAS(T* address, emulator::Same<T> expected, emulator::Same<T> value) {
  T old = *address;
  if (old == expected) *address = value;
  return old;
}

// From sm_90 on. Each element is added by itself.
inline float4 atomicAdd(float4* address, float4 value) {
  const float4 old = *address;
  *address = make_float4(old.x + value.x, old.y + value.y, old.z + value.z, old.w + value.w);
  return old;
}

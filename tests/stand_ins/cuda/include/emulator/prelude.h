// What NVRTC or hiprtc gives a kernel without any #include. g++ reads this before the kernel's source.
#pragma once

#ifndef __HIP__
#define __CUDACC__ 1
#define __CUDACC_RTC__ 1
#define __CUDA_ARCH__ 900
#endif
#define __global__
#define __device__
#define __host__
#define __constant__
#define __grid_constant__
#define __restrict__
#define __noinline__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __builtin_assume(condition) ((void)0)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define NULL 0
#define assert(condition) ((condition) ? (void)0 : emulator::trap("assertion failed: " #condition))
// twin.py rewrites __shared__, which no macro can do.

typedef __SIZE_TYPE__ size_t;
typedef __PTRDIFF_TYPE__ ptrdiff_t;
typedef long clock_t;

#include "runtime.h"

#include "arithmetic.h"
#include "atomics.h"
#include "kernel_table.h"
#include "ptx.h"
#include "synchronisation.h"
#include "vectors.h"

extern "C" int printf(const char*, ...);
extern "C" void* memcpy(void*, const void*, size_t);
extern "C" void* memset(void*, int, size_t);

[[noreturn]] inline void __trap() { emulator::trap("__trap() was called"); }
inline long long clock64() { return emulator::cycles(); }
inline clock_t clock() { return emulator::cycles(); }
inline void __nanosleep(unsigned) {}

#define EMULATOR_LOAD(name) \
  template <class T>        \
  T name(const T* address) { return *address; }
#define EMULATOR_STORE(name) \
  template <class T>         \
  void name(T* address, emulator::Same<T> value) { *address = value; }

EMULATOR_LOAD(__ldg)
EMULATOR_LOAD(__ldca)
EMULATOR_LOAD(__ldcg)
EMULATOR_LOAD(__ldcs)
EMULATOR_LOAD(__ldcv)
EMULATOR_LOAD(__ldlu)
EMULATOR_STORE(__stcg)
EMULATOR_STORE(__stcs)
EMULATOR_STORE(__stwb)
EMULATOR_STORE(__stwt)

#ifdef __HIP__
#include "hip.h"
#endif

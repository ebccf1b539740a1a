// As under nvcc on Linux, int64_t is long, and uint64_t is size_t.
#include <stdint.h>
#include <cuda_awbarrier_primitives.h>
#include <cuda_pipeline.h>

#include <algorithm>
#include <cstdint>

template <class A, class B> struct Same { static constexpr bool value = false; };
template <class A> struct Same<A, A> { static constexpr bool value = true; };
static_assert(Same<int64_t, long>::value && Same<std::uint64_t, size_t>::value);
static_assert(Same<intptr_t, ptrdiff_t>::value && Same<uintmax_t, unsigned long>::value);
static_assert(Same<decltype(INT64_MIN), long>::value && Same<decltype(SIZE_MAX), size_t>::value);
static_assert(Same<decltype(UINT64_C(1)), uint64_t>::value && sizeof(int_fast32_t) == 8);
#if INT64_MAX != INT64_C(9223372036854775807) || INTPTR_MIN >= 0
#error The limits must work in the preprocessor too.
#endif

__global__ void k(long* y, int64_t a, size_t n, uint64_t m) {
  int64_t* same = y;
  *same = min(a, *y) + max(n, m) + std::min(n, m) + std::max(a, 1L) + abs(a);
}

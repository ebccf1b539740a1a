// NVRTC is given this text as <cuda/std/cstdint>.
//
// Under NVRTC, libcu++ defines int64_t as long long. Under nvcc on Linux it is long, like
// ptrdiff_t, and overloads and templates tell the two apart. So libcu++ defines its types
// under other names here, and the usual names get glibc's types.
#pragma once
#ifndef __CUDACC_RTC__
#include_next <cuda/std/cstdint>
#else

#include <cuda/std/climits>
#include <cuda/std/version>

#define int64_t __libcudacxx_int64_t
#define uint64_t __libcudacxx_uint64_t
#define int_least64_t __libcudacxx_int_least64_t
#define uint_least64_t __libcudacxx_uint_least64_t
#define int_fast16_t __libcudacxx_int_fast16_t
#define uint_fast16_t __libcudacxx_uint_fast16_t
#define int_fast32_t __libcudacxx_int_fast32_t
#define uint_fast32_t __libcudacxx_uint_fast32_t
#define int_fast64_t __libcudacxx_int_fast64_t
#define uint_fast64_t __libcudacxx_uint_fast64_t
#define intptr_t __libcudacxx_intptr_t
#define uintptr_t __libcudacxx_uintptr_t
#define intmax_t __libcudacxx_intmax_t
#define uintmax_t __libcudacxx_uintmax_t
// This spelling finds libcu++'s own file.
#include <cuda/std/./cstdint>
#undef int64_t
#undef uint64_t
#undef int_least64_t
#undef uint_least64_t
#undef int_fast16_t
#undef uint_fast16_t
#undef int_fast32_t
#undef uint_fast32_t
#undef int_fast64_t
#undef uint_fast64_t
#undef intptr_t
#undef uintptr_t
#undef intmax_t
#undef uintmax_t

typedef long int64_t, int_least64_t, int_fast16_t, int_fast32_t, int_fast64_t,
    intptr_t, intmax_t;
typedef unsigned long uint64_t, uint_least64_t, uint_fast16_t, uint_fast32_t, uint_fast64_t,
    uintptr_t, uintmax_t;

// The macros that open and close libcu++'s versioned namespace were renamed during CCCL 3.
#ifdef _CCCL_BEGIN_NAMESPACE_CUDA_STD
_CCCL_BEGIN_NAMESPACE_CUDA_STD
#else
_LIBCUDACXX_BEGIN_NAMESPACE_STD
#endif
using ::int64_t;
using ::uint64_t;
using ::int_least64_t;
using ::uint_least64_t;
using ::int_fast16_t;
using ::uint_fast16_t;
using ::int_fast32_t;
using ::uint_fast32_t;
using ::int_fast64_t;
using ::uint_fast64_t;
using ::intptr_t;
using ::uintptr_t;
using ::intmax_t;
using ::uintmax_t;
#ifdef _CCCL_END_NAMESPACE_CUDA_STD
_CCCL_END_NAMESPACE_CUDA_STD
#else
_LIBCUDACXX_END_NAMESPACE_STD
#endif

// libcu++ defines the other 64-bit limits in terms of the first three.
#undef INT64_MIN
#define INT64_MIN (-INT64_MAX - 1)
#undef INT64_MAX
#define INT64_MAX 9223372036854775807L
#undef UINT64_MAX
#define UINT64_MAX 18446744073709551615UL
#undef INT_FAST16_MIN
#define INT_FAST16_MIN INT64_MIN
#undef INT_FAST16_MAX
#define INT_FAST16_MAX INT64_MAX
#undef UINT_FAST16_MAX
#define UINT_FAST16_MAX UINT64_MAX
#undef INT_FAST32_MIN
#define INT_FAST32_MIN INT64_MIN
#undef INT_FAST32_MAX
#define INT_FAST32_MAX INT64_MAX
#undef UINT_FAST32_MAX
#define UINT_FAST32_MAX UINT64_MAX
#undef INT64_C
#define INT64_C(value) value##L
#undef UINT64_C
#define UINT64_C(value) value##UL
#undef INTMAX_C
#define INTMAX_C(value) value##L
#undef UINTMAX_C
#define UINTMAX_C(value) value##UL

#endif

// Mathematical functions, bit casts and integer intrinsics. The fast ones are exact here.
#pragma once

#define EMULATOR_UNARY(name)                                        \
  inline float name##f(float x) { return __builtin_##name##f(x); }  \
  inline float name(float x) { return __builtin_##name##f(x); }     \
  inline double name(double x) { return __builtin_##name(x); }
#define EMULATOR_BINARY(name)                                                  \
  inline float name##f(float x, float y) { return __builtin_##name##f(x, y); } \
  inline float name(float x, float y) { return __builtin_##name##f(x, y); }    \
  template <class X, class Y>                                                  \
  auto name(X x, Y y) -> decltype(__builtin_##name(x, y)) { return __builtin_##name(x, y); }

EMULATOR_UNARY(fabs) EMULATOR_UNARY(sqrt) EMULATOR_UNARY(cbrt) EMULATOR_UNARY(erf)
EMULATOR_UNARY(exp) EMULATOR_UNARY(exp2) EMULATOR_UNARY(expm1)
EMULATOR_UNARY(log) EMULATOR_UNARY(log2) EMULATOR_UNARY(log10) EMULATOR_UNARY(log1p)
EMULATOR_UNARY(sin) EMULATOR_UNARY(cos) EMULATOR_UNARY(tan)
EMULATOR_UNARY(asin) EMULATOR_UNARY(acos) EMULATOR_UNARY(atan)
EMULATOR_UNARY(sinh) EMULATOR_UNARY(cosh) EMULATOR_UNARY(tanh)
EMULATOR_UNARY(floor) EMULATOR_UNARY(ceil) EMULATOR_UNARY(trunc)
EMULATOR_UNARY(round) EMULATOR_UNARY(rint) EMULATOR_UNARY(nearbyint)
EMULATOR_BINARY(fmin) EMULATOR_BINARY(fmax) EMULATOR_BINARY(fmod) EMULATOR_BINARY(pow)
EMULATOR_BINARY(atan2) EMULATOR_BINARY(hypot) EMULATOR_BINARY(copysign)

inline float fmaf(float x, float y, float z) { return __builtin_fmaf(x, y, z); }
inline float fma(float x, float y, float z) { return __builtin_fmaf(x, y, z); }
inline double fma(double x, double y, double z) { return __builtin_fma(x, y, z); }
inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline double rsqrt(double x) { return 1 / sqrt(x); }
inline float __expf(float x) { return expf(x); }
inline float __logf(float x) { return logf(x); }
inline float __sinf(float x) { return sinf(x); }
inline float __cosf(float x) { return cosf(x); }
inline float __powf(float x, float y) { return powf(x, y); }
inline float __fdividef(float x, float y) { return x / y; }
inline float __fadd_rn(float x, float y) { return x + y; }
inline float __fsub_rn(float x, float y) { return x - y; }
inline float __fmul_rn(float x, float y) { return x * y; }
inline float __fmaf_rn(float x, float y, float z) { return fmaf(x, y, z); }
inline float __saturatef(float x) { return fminf(fmaxf(x, 0), 1); }

inline bool isnan(double x) { return __builtin_isnan(x); }
inline bool isinf(double x) { return __builtin_isinf(x); }
inline bool isfinite(double x) { return __builtin_isfinite(x); }
inline bool signbit(double x) { return __builtin_signbit(x); }

// As fmin and fmax, these prefer a number to a NaN.
template <class X, class Y>
auto min(X x, Y y) -> decltype(x + y) { return y < x || x != x ? y : x; }
template <class X, class Y>
auto max(X x, Y y) -> decltype(x + y) { return y > x || x != x ? y : x; }
template <class T>
auto abs(T x) -> decltype(+x) { return x <= 0 ? 0 - x : x; }

#define EMULATOR_BIT_CAST(name, To, From) \
  inline To name(From value) { return emulator::bit_cast<To>(value); }

EMULATOR_BIT_CAST(__int_as_float, float, int)
EMULATOR_BIT_CAST(__uint_as_float, float, unsigned)
EMULATOR_BIT_CAST(__float_as_int, int, float)
EMULATOR_BIT_CAST(__float_as_uint, unsigned, float)
EMULATOR_BIT_CAST(__longlong_as_double, double, long long)
EMULATOR_BIT_CAST(__double_as_longlong, long long, double)

// A GPU saturates, and turns NaN into 0, where a C++ cast is undefined.
inline int __float2int_rz(float x) {
  return x != x ? 0 : int(fmin(fmax(double(x), -2147483648.0), 2147483647.0));
}
inline int __float2int_rn(float x) { return __float2int_rz(rintf(x)); }
inline float __int2float_rn(int x) { return x; }

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline unsigned __umulhi(unsigned x, unsigned y) { return emulator::Bits{x} * y >> 32; }

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
  emulator::Bits bytes = emulator::Bits{high} << 32 | low;
  unsigned result = 0;
  for (int i = 0; i < 4; i++) result |= (bytes >> 8 * (selector >> 4 * i & 7) & 0xff) << 8 * i;
  return result;
}

inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
  return (emulator::Bits{high} << 32 | low) >> (shift & 31);
}

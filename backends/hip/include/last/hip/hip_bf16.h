// The common part of AMD's header of this name. Arithmetic is done in float, and rounded to the
// nearest even value.
#pragma once

struct __hip_bfloat16_raw {
  unsigned short x;
};

struct __hip_bfloat16 {
  __hip_bfloat16() = default;
  __device__ constexpr __hip_bfloat16(__hip_bfloat16_raw __raw) : __x(__raw.x) {}
  __device__ __hip_bfloat16(float __value) {
    const unsigned __bits = __float_as_uint(__value);
    const bool __is_nan = (__bits & 0x7fffffff) > 0x7f800000;
    __x = __is_nan ? __bits >> 16 | 0x40 : (__bits + 0x7fff + (__bits >> 16 & 1)) >> 16;
  }
  __device__ __hip_bfloat16(double __value) : __hip_bfloat16(float(__value)) {}
  __device__ __hip_bfloat16(int __value) : __hip_bfloat16(float(__value)) {}
  __device__ __hip_bfloat16(unsigned __value) : __hip_bfloat16(float(__value)) {}
  __device__ operator float() const { return __uint_as_float(unsigned(__x) << 16); }
  __device__ operator __hip_bfloat16_raw() const { return {__x}; }

 private:
  unsigned short __x;
};

struct alignas(4) __hip_bfloat162 {
  __hip_bfloat162() = default;
  __device__ __hip_bfloat162(__hip_bfloat16 __low, __hip_bfloat16 __high) : x(__low), y(__high) {}
  __hip_bfloat16 x, y;
};

#define __ONE __hip_bfloat16
#define __TWO __hip_bfloat162
#define __INLINE static __device__ inline

__INLINE __ONE __float2bfloat16(float __a) { return __a; }
__INLINE __ONE __double2bfloat16(double __a) { return __a; }
__INLINE float __bfloat162float(__ONE __a) { return __a; }
__INLINE __ONE __ushort_as_bfloat16(unsigned short __a) { return __hip_bfloat16_raw{__a}; }
__INLINE __ONE __short_as_bfloat16(short __a) { return __ushort_as_bfloat16(__a); }
__INLINE unsigned short __bfloat16_as_ushort(__ONE __a) { return __builtin_bit_cast(short, __a); }
__INLINE short __bfloat16_as_short(__ONE __a) { return __bfloat16_as_ushort(__a); }
__INLINE __TWO __bfloat162bfloat162(__ONE __a) { return {__a, __a}; }
__INLINE __TWO __halves2bfloat162(__ONE __a, __ONE __b) { return {__a, __b}; }
__INLINE __TWO __float22bfloat162_rn(float2 __a) { return {__a.x, __a.y}; }
__INLINE float2 __bfloat1622float2(__TWO __a) { return make_float2(__a.x, __a.y); }
__INLINE __ONE __low2bfloat16(__TWO __a) { return __a.x; }
__INLINE __ONE __high2bfloat16(__TWO __a) { return __a.y; }
__INLINE float __low2float(__TWO __a) { return __a.x; }
__INLINE float __high2float(__TWO __a) { return __a.y; }

#define __BINARY(__name, __result)                                                              \
  __INLINE __ONE __name(__ONE __left, __ONE __right) {                                          \
    const float __a = __left, __b = __right;                                                    \
    return __result;                                                                            \
  }                                                                                             \
  __INLINE __TWO __name##2(__TWO __a, __TWO __b) {                                              \
    return {__name(__a.x, __b.x), __name(__a.y, __b.y)};                                        \
  }
#define __OPERATOR(__name, __sign)                                                              \
  __BINARY(__name, __a __sign __b)                                                              \
  __INLINE __ONE operator __sign(__ONE __a, __ONE __b) { return __name(__a, __b); }             \
  __INLINE __TWO operator __sign(__TWO __a, __TWO __b) { return __name##2(__a, __b); }          \
  __INLINE __ONE& operator __sign##=(__ONE & __a, __ONE __b) { return __a = __a __sign __b; }   \
  __INLINE __TWO& operator __sign##=(__TWO & __a, __TWO __b) { return __a = __a __sign __b; }
#define __COMPARISON(__name, __sign) \
  __INLINE bool __name(__ONE __a, __ONE __b) { return float(__a) __sign float(__b); }
#define __UNARY(__name, __pair_name, __function)                                                \
  __INLINE __ONE __name(__ONE __a) { return __function(float(__a)); }                           \
  __INLINE __TWO __pair_name(__TWO __a) { return {__name(__a.x), __name(__a.y)}; }

__OPERATOR(__hadd, +)
__OPERATOR(__hsub, -)
__OPERATOR(__hmul, *)
__OPERATOR(__hdiv, /)
__BINARY(__hmax, fmaxf(__a, __b))
__BINARY(__hmin, fminf(__a, __b))
__COMPARISON(__heq, ==)
__COMPARISON(__hne, !=)
__COMPARISON(__hlt, <)
__COMPARISON(__hle, <=)
__COMPARISON(__hgt, >)
__COMPARISON(__hge, >=)
__UNARY(__hneg, __hneg2, -)
__UNARY(__habs, __habs2, fabsf)
__UNARY(hexp, h2exp, expf)
__UNARY(hlog, h2log, logf)
__UNARY(hsqrt, h2sqrt, sqrtf)
__UNARY(hrsqrt, h2rsqrt, rsqrtf)
__UNARY(hrcp, h2rcp, 1.0f /)

__INLINE __ONE operator-(__ONE __a) { return __hneg(__a); }
__INLINE bool __hisnan(__ONE __a) { return isnan(float(__a)); }
__INLINE bool __hisinf(__ONE __a) { return isinf(float(__a)); }
__INLINE __ONE __hfma(__ONE __a, __ONE __b, __ONE __c) { return fmaf(__a, __b, __c); }
__INLINE __TWO __hfma2(__TWO __a, __TWO __b, __TWO __c) {
  return {__hfma(__a.x, __b.x, __c.x), __hfma(__a.y, __b.y, __c.y)};
}

#undef __ONE
#undef __TWO
#undef __INLINE
#undef __BINARY
#undef __OPERATOR
#undef __COMPARISON
#undef __UNARY

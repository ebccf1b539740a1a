// What __half and __nv_bfloat16 have in common. Every result is rounded once, to nearest even.
#pragma once

namespace emulator {

template <int ExponentBits>
struct NarrowBits {
  unsigned short x;
};

template <int ExponentBits>
struct Narrow {
  unsigned short bits;

  Narrow() = default;
  Narrow(NarrowBits<ExponentBits> raw) : bits(raw.x) {}
  template <class Number, class = decltype(double(Number()))>
  Narrow(Number value) : bits(narrow(value, ExponentBits)) {}
  operator float() const { return widen(bits, ExponentBits); }
  operator NarrowBits<ExponentBits>() const { return {bits}; }

  Narrow operator-() const { return NarrowBits<ExponentBits>{(unsigned short)(bits ^ 0x8000)}; }
  friend Narrow operator+(Narrow a, Narrow b) { return double(a) + double(b); }
  friend Narrow operator-(Narrow a, Narrow b) { return double(a) - double(b); }
  friend Narrow operator*(Narrow a, Narrow b) { return double(a) * double(b); }
  friend Narrow operator/(Narrow a, Narrow b) { return double(a) / double(b); }
  Narrow& operator+=(Narrow other) { return *this = *this + other; }
  Narrow& operator-=(Narrow other) { return *this = *this - other; }
  Narrow& operator*=(Narrow other) { return *this = *this * other; }
  Narrow& operator/=(Narrow other) { return *this = *this / other; }

  friend Narrow __hadd(Narrow a, Narrow b) { return a + b; }
  friend Narrow __hsub(Narrow a, Narrow b) { return a - b; }
  friend Narrow __hmul(Narrow a, Narrow b) { return a * b; }
  friend Narrow __hfma(Narrow a, Narrow b, Narrow c) { return double(a) * double(b) + double(c); }
  friend Narrow __hmax(Narrow a, Narrow b) { return fmaxf(a, b); }
  friend Narrow __hmin(Narrow a, Narrow b) { return fminf(a, b); }
  friend bool __hisnan(Narrow a) { return isnan(a); }
};

template <class Element>
struct alignas(4) Pair {
  Element x, y;

  friend Pair operator+(Pair a, Pair b) { return {a.x + b.x, a.y + b.y}; }
  friend Pair operator*(Pair a, Pair b) { return {a.x * b.x, a.y * b.y}; }
  friend Pair __hadd2(Pair a, Pair b) { return a + b; }
  friend Pair __hmul2(Pair a, Pair b) { return a * b; }
  friend Pair __hfma2(Pair a, Pair b, Pair c) {
    return {__hfma(a.x, b.x, c.x), __hfma(a.y, b.y, c.y)};
  }
  friend float __low2float(Pair a) { return a.x; }
  friend float __high2float(Pair a) { return a.y; }
};

}  // namespace emulator

// The conversions of one type, whose names hold `name`: half or bfloat16.
#define EMULATOR_CONVERSIONS(name, One, Two)                                        \
  inline One __float2##name(float value) { return value; }                          \
  inline One __float2##name##_rn(float value) { return value; }                     \
  inline One __double2##name(double value) { return value; }                        \
  inline One __int2##name##_rn(int value) { return value; }                         \
  inline float __##name##2float(One value) { return value; }                        \
  inline Two __float2##name##2_rn(float value) { return {value, value}; }           \
  inline Two __floats2##name##2_rn(float x, float y) { return {x, y}; }             \
  inline Two __float22##name##2_rn(float2 pair) { return {pair.x, pair.y}; }        \
  inline Two __halves2##name##2(One x, One y) { return {x, y}; }                    \
  inline float2 __##name##22float2(Two pair) { return {pair.x, pair.y}; }           \
  EMULATOR_BIT_CAST(__ushort_as_##name, One, unsigned short)                        \
  EMULATOR_BIT_CAST(__short_as_##name, One, short)                                  \
  EMULATOR_BIT_CAST(__##name##_as_ushort, unsigned short, One)                      \
  EMULATOR_BIT_CAST(__##name##_as_short, short, One)

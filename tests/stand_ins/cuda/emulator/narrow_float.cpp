// Rounds to f16 or bf16, to nearest even.
#include <algorithm>

#include "emulator.h"

unsigned short emulator::narrow(double value, int exponent_bits) {
  if (value != value) return 0x7fff;
  int fraction_bits = 15 - exponent_bits, least_exponent = 2 - (1 << (exponent_bits - 1));
  int sign = __builtin_signbit(value) ? 0x8000 : 0;
  int infinity = 0x7fff >> fraction_bits << fraction_bits;
  if (__builtin_isinf(value)) return sign | infinity;
  int exponent = std::max(int(bit_cast<Bits>(value) >> 52 & 0x7ff) - 1023, least_exponent);
  // The leading one, and any carry from rounding, add themselves to the exponent field.
  double scaled = __builtin_ldexp(__builtin_fabs(value), fraction_bits - exponent);
  int significand = __builtin_rint(scaled);
  return sign | std::min(((exponent - least_exponent) << fraction_bits) + significand, infinity);
}

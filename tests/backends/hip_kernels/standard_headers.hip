#include <float.h>
#include <math.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <algorithm>
#include <array>
#include <cassert>
#include <cfloat>
#include <climits>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <limits>
#include <tuple>
#include <type_traits>
#include <utility>

static_assert(std::is_same_v<int64_t, long> && std::is_same_v<std::uint8_t, unsigned char>);
static_assert(UINT_MAX == ~0u && LLONG_MIN < INT_MIN && USHRT_MAX == 65535 && offsetof(int2, y) == 4);
static_assert(FLT_MAX == std::numeric_limits<float>::max() && DBL_EPSILON == 0x1p-52);

__global__ void k(float* x) {
  const std::array<float, 2> pair = {std::sqrt(x[0]), std::pow(x[1], 2)};
  const auto [low, high] = std::make_pair(std::min(pair[0], x[2]), std::max(pair[1], -INFINITY));
  uint32_t bits;
  memcpy(&bits, x + 3, sizeof bits);
  assert(!std::isnan(low) && !isinf(high));
  if (std::abs(int(bits)) == 1) printf("%f\n", M_PI);
  x[0] = std::exp(low) + fabs(high) + sqrt(double(bits)) + max(1, int(bits)) + std::fabs(low);
  x[1] = std::get<0>(std::make_tuple(std::clamp(low, 0.f, 1.f), 1)) + std::fma(low, low, high);
}

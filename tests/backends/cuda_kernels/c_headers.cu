#include <assert.h>
#include <cuda.h>
#include <cuda_runtime.h>
#include <device_launch_parameters.h>
#include <float.h>
#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <math_constants.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <iostream>
#include <vector>

struct Pair { uint8_t tag; int64_t value; };
static_assert(offsetof(Pair, value) == 8 && sizeof(std::uintptr_t) == 8 && CHAR_BIT == 8);
static_assert(INT_MAX == 2147483647 && UINT32_MAX == 4294967295u && INT8_MIN == -128);
static_assert(1.f + FLT_EPSILON > 1.f && 1.f + FLT_EPSILON / 2 == 1.f && 1 + DBL_EPSILON / 2 == 1);
static_assert(FLT_MAX > 3.4e38f && INFINITY > FLT_MAX && FLT_MIN < 1.2e-38f && DBL_MAX > 1.79e308);
static_assert(M_PI_2 * 2 == M_PI && M_SQRT2 == 2 * M_SQRT1_2);
using namespace std;

__global__ void k(float* y, std::size_t n) {
  assert(n > 0);
  uint64_t bits = UINT64_C(1) << 40;
  if (std::isnan(y[0])) printf("%" PRIu64 "\n", bits);
  memcpy(y + 1, y + 2, sizeof(float));
  y[0] = max(std::exp(y[1]), sqrtf(y[2])) + std::abs(y[3]) + abs(y[4]) + std::min(y[5], NAN);
}

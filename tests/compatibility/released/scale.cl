#include "scale.h"

__kernel void scale(__global T *y, __global const T *x, const int n, const T factor) {
  for (int i = get_global_id(0) * items, k = 0; k < items && i < n; ++i, ++k) y[i] = SCALED(x[i]);
}

// One step of heat diffusion on a grid. The border stays as it is.
__kernel void stencil(__global float *restrict next, __global const float *restrict heat,
                      const int width, const int height, const float rate) {
  const int first_x = get_global_id(0) * tile_x;
  const int first_y = get_global_id(1) * tile_y;
  for (int y = first_y; y < min(first_y + tile_y, height); ++y) {
    for (int x = first_x; x < min(first_x + tile_x, width); ++x) {
      const int at = y * width + x;
      const bool is_border = x == 0 || y == 0 || x == width - 1 || y == height - 1;
      const float around =
          is_border ? 4 * heat[at]
                    : heat[at - 1] + heat[at + 1] + heat[at - width] + heat[at + width];
      next[at] = heat[at] + rate * (around - 4 * heat[at]);
    }
  }
}

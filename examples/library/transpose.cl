// y = alpha * transpose(x), through a tile in local memory.
__kernel void transpose(__global float *y, __global const float *x, const int width,
                        const int height, const float alpha) {
  __local float tile[TILE][TILE + PAD];
  const int i = get_local_id(0), j = get_local_id(1);
  const int left = get_group_id(0) * TILE, top = get_group_id(1) * TILE;
  if (left + i < width && top + j < height) tile[j][i] = x[(top + j) * width + left + i];
  barrier(CLK_LOCAL_MEM_FENCE);
  if (top + i < height && left + j < width) y[(left + j) * height + top + i] = alpha * tile[i][j];
}

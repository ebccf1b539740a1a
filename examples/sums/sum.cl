// Each workgroup adds up its share of x, and writes one element of `sums`.
__kernel void partial_sums(__global float *sums, __global const float *x, const int n) {
  __local float tile[block_size_x];
  const int lane = get_local_id(0);
  float total = 0;
  for (int i = get_global_id(0); i < n; i += get_global_size(0)) total += x[i];
  tile[lane] = total;
  for (int step = block_size_x / 2; step > 0; step /= 2) {
    barrier(CLK_LOCAL_MEM_FENCE);
    if (lane < step) tile[lane] += tile[lane + step];
  }
  if (lane == 0) sums[get_group_id(0)] = tile[0];
}

// Each block adds up its share of x, and writes one element of `sums`.
__global__ void partial_sums(float* sums, const float* x, int n) {
  __shared__ float tile[block_size_x];
  const int lane = threadIdx.x;
  float total = 0;
  for (int i = blockIdx.x * blockDim.x + lane; i < n; i += gridDim.x * blockDim.x) total += x[i];
  tile[lane] = total;
  for (int step = block_size_x / 2; step > 0; step /= 2) {
    __syncthreads();
    if (lane < step) tile[lane] += tile[lane + step];
  }
  if (lane == 0) sums[blockIdx.x] = tile[0];
}

// The sum of each row, one block a row, with a choice of planted bugs.
enum Bug {
  none,
  missing_barrier,
  two_barriers,
  read_past_end,
  write_past_end,
  misaligned_vector,
  shared_index_past_end,
  shared_never_written,
  trap,
};

__device__ float warp_sum(float value) {
  for (int delta = 16; delta; delta /= 2) value += __shfl_down_sync(~0u, value, delta);
  return value;
}

extern "C" __global__ void row_sum(float* sums, const float* rows, int columns) {
  __shared__ float partial[32];
  const float* row = rows + size_t(blockIdx.x) * columns + (BUG == misaligned_vector ? 2 : 0);
  float sum = 0;
  for (int i = threadIdx.x; i < columns / 4 + (BUG == read_past_end); i += blockDim.x) {
    float4 four = reinterpret_cast<const float4*>(row)[i];
    sum += four.x + four.y + four.z + four.w;
  }
  sum = warp_sum(sum);
  int warp = threadIdx.x / 32, warps = blockDim.x / 32;
  if (threadIdx.x % 32 == 0) partial[BUG == shared_index_past_end ? threadIdx.x : warp] = sum;

  if (BUG == two_barriers && warp == 0) __syncthreads();
  else if (BUG != missing_barrier) __syncthreads();
  if (warp > 0) return;

  sum = warp_sum(threadIdx.x < warps + (BUG == shared_never_written) ? partial[threadIdx.x] : 0);
  if (BUG == trap) __trap();
  if (threadIdx.x == 0) sums[blockIdx.x + (BUG == write_past_end)] = sum;
}

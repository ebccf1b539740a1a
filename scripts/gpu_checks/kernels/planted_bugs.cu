// A sanitizer that does not report these is not watching. Both run as one block of 64 threads.

__global__ void write_past_the_end(int* words) { words[threadIdx.x + 64] = 1; }

__global__ void miss_a_barrier(int* words) {
  __shared__ volatile int staged[64];
  staged[threadIdx.x] = threadIdx.x;
  words[threadIdx.x] = staged[63 - threadIdx.x];
}

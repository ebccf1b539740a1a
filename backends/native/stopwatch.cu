// Kernels that run ahead of a timed launch. This text is both CUDA and HIP.

// Fills the L2 cache with other data. Reading leaves clean lines. After a memset, the timed kernel
// would pay for writing each evicted line back.
extern "C" __global__ void evict_cache(const uint4* zeros, unsigned long long count, unsigned* sink) {
  unsigned bits = 0;
  for (unsigned long long i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x) {
    const uint4 words = zeros[i];
    bits |= words.x | words.y | words.z | words.w;
  }
  // Never true, but the compiler cannot know, so the loads stay.
  if (bits) *sink = bits;
}

// Keeps the device busy while the host queues the events and the launches between them.
extern "C" __global__ void hold_stream(long long cycles) {
#ifdef __AMDGCN__
  // RDNA 3's cycle counter has 20 bits, so a wait that read it might never end. Each unit of
  // s_sleep is about 64 cycles.
  for (long long slept = 0; slept < cycles; slept += 64 * 127) __builtin_amdgcn_s_sleep(127);
#else
  const long long start = clock64();
  while (clock64() - start < cycles) {
  }
#endif
}

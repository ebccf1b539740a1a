// Takes a buffer's checksum and, given bounds, tests each element against them. This text is CUDA, HIP
// and OpenCL. The host defines WORD, IS_FLOAT and HAS_BOUNDS; spaces/bounds.py has the method.

#ifdef __OPENCL_VERSION__
#define KERNEL __kernel
#define GLOBAL __global
#define ATOMIC_ADD atomic_add
#define GROUP get_group_id(0)
#define THREAD get_local_id(0)
#define THREADS get_local_size(0)
#else
#define KERNEL extern "C" __global__
#define GLOBAL
#define ATOMIC_ADD atomicAdd
#define GROUP blockIdx.x
#define THREAD threadIdx.x
#define THREADS blockDim.x
#endif

// Each workgroup takes `share` consecutive words. It adds to one of SLOTS rows of `totals`, since
// atomics on a single address would take turns. A row holds two halves of the checksum, and the
// number of threads that saw an element outside its bounds.
KERNEL void tiletune_inspect(GLOBAL const WORD *data, GLOBAL const WORD *low,
                             GLOBAL const WORD *span, GLOBAL unsigned int *totals,
                             const unsigned long count, const unsigned long share) {
  const unsigned long first = GROUP * share;
  const unsigned long end = first + share < count ? first + share : count;
  const int sign_bit = 8 * sizeof(WORD) - 1;
  unsigned int sum_a = 0, sum_b = 0, outside = 0;
  for (unsigned long i = first + THREAD; i < end; i += THREADS) {
    const WORD word = data[i];
    // Mixing in the position makes a swap of two elements show, and each step can be undone, so a
    // change of one 32-bit word always does.
    unsigned int mixed = ((unsigned int)word + (unsigned int)i * 0x9E3779B9u) * 0x85EBCA6Bu;
    mixed ^= (mixed >> 15) ^ (unsigned int)((unsigned long)word >> 32);
    mixed *= 0xC2B2AE35u;
    sum_a += mixed ^ (mixed >> 16);
    sum_b += mixed * (mixed >> 13 | 1u);
#if HAS_BOUNDS
    const WORD flip = IS_FLOAT ? (WORD)(0 - (word >> sign_bit)) | (WORD)((WORD)1 << sign_bit) : 0;
    outside |= (WORD)((word ^ flip) - low[i]) > span[i];
#endif
  }
  GLOBAL unsigned int *row = totals + 3 * (GROUP % SLOTS);
  ATOMIC_ADD(row, sum_a);
  ATOMIC_ADD(row + 1, sum_b);
  if (outside) ATOMIC_ADD(row + 2, 1u);
}

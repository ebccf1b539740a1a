// Runs the threads of a matmul's last workgroup one by one, and prints the addresses that they use.
// No address depends on data, so the threads need not wait for one another.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define __device__
#define __global__
#define __shared__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __align__(bytes)
#define __syncthreads()
#define __shfl_xor_sync(mask, value, lanes) (value)
#define __byte_perm(low, high, selector) 0
#define __stwb(address, value) (*(address) = (value))
#define __half2float(bits) 0
#define __half_as_ushort(value) 0
#define __uint_as_float(bits) 0
#define __float_as_uint(value) 0

struct uint2 { unsigned at[2]; };
struct uint4 { unsigned at[4]; };
struct { unsigned x; } threadIdx, blockIdx;
extern "C" { alignas(128) unsigned char shared[227 * 1024]; }
char* memory;

unsigned char* record_shared(unsigned char* address) {
  printf("shared %u %td\n", threadIdx.x, address - shared);
  return address;
}

void record_global(const void* address, int bytes) {
  printf("global %u %td\n", threadIdx.x, static_cast<const char*>(address) + bytes - memory);
}

#include "kernel.cu"

// The arguments are the bytes of A, B and C, which lie one after another, and the workgroup count.
int main(int, char** arguments) {
  long b = atol(arguments[1]), c = b + atol(arguments[2]), end = c + atol(arguments[3]);
  memory = static_cast<char*>(
      mmap(nullptr, end, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  Accumulator& last = reinterpret_cast<Accumulator*>(memory + end)[-1];
  last = 1;
  blockIdx.x = atol(arguments[4]) - 1;
  for (threadIdx.x = 0; threadIdx.x < WORKGROUP_SIZE; ++threadIdx.x) {
    matmul((Input*)memory, (Input*)(memory + b), (Accumulator*)(memory + c));
  }
  printf("last 0 %d\n", int(last));
}

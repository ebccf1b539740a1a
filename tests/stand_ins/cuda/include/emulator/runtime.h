// What a twin and the emulator in libcuda know of each other.
// Nothing that a twin includes may include a system header: NVRTC has none, so kernels define
// names such as int64_t themselves. It also keeps a twin's build short.
#pragma once

struct uint3 {
  unsigned x, y, z;
};

struct dim3 {
  unsigned x, y, z;
  constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
  constexpr dim3(uint3 size) : x(size.x), y(size.y), z(size.z) {}
};

extern uint3 threadIdx, blockIdx;
extern dim3 blockDim, gridDim;

namespace emulator {

using Bits = unsigned long long;

// In place of a mask: the lanes that reach a warp operation together, as in HIP's __shfl.
constexpr Bits active_lanes = 0;

template <class To, class From>
To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  __builtin_memcpy(&to, &from, sizeof to);
  return to;
}

// As the real compiler reported them. `lanes` is the size of a warp.
struct Resources {
  int registers, local_bytes, static_shared_bytes, max_threads;
  int lanes = 32;
};

struct Parameter {
  unsigned size, alignment;
};

struct Kernel {
  const char* name;
  void (*function)();
  void (*call)(void (*function)(), void* const* arguments);
  const Parameter* parameters;
  unsigned parameter_count;
  Resources resources;
};

enum class Tally { count, all, any };
enum class MmaType { f16, bf16, s8 };

int sync_block(int line, bool predicate, Tally tally);
void sync_warp(Bits mask);
Bits shuffle(Bits mask, Bits value, int source_lane);
Bits ballot(Bits mask, bool predicate);
int lane();

void* dynamic_shared();
void start_copy(void* shared, const void* global, int source_bytes);
void commit_copies();
void wait_for_copies(int pending_groups);
void load_matrices(unsigned* fragment, const void* row, int count, bool transposed);
void multiply_accumulate(MmaType type, void* c, const unsigned* a, const unsigned* b);

long long cycles();
[[noreturn]] void trap(const char* reason);

// 16-bit floats: f16 has 5 exponent bits and bf16 has 8.
unsigned short narrow(double value, int exponent_bits);

inline float widen(unsigned short bits, int exponent_bits) {
  if (exponent_bits == 8) return bit_cast<float>(unsigned{bits} << 16);
  unsigned magnitude = (bits & 0x7fffu) << 13;
  float value = (bits & 0x7c00) == 0x7c00 ? bit_cast<float>(magnitude | 0x7f800000)
                                          : bit_cast<float>(magnitude) * 0x1p112f;
  return bits & 0x8000 ? -value : value;
}

}  // namespace emulator

// ldmatrix and mma, with the fragment layouts that ptx.cuh describes.
#include <cstdint>

#include "block.h"

namespace emulator {
namespace {

struct MatrixLoad {
  unsigned* fragment;
  const uint16_t* row;
  int count;
};

struct Fragments {
  void* c;
  const unsigned *a, *b;
};

void require_whole_warp(Bits mask, const char* instruction) {
  if (mask != whole_warp) fail(CUDA_ERROR_LAUNCH_FAILED, "%s needs all 32 lanes", instruction);
}

template <bool Transposed>
void apply_ldmatrix(Thread* warp, Bits mask) {
  require_whole_warp(mask, "ldmatrix");
  auto element = [warp](int matrix, int row, int column) -> unsigned {
    Thread& giver = warp[8 * matrix + (Transposed ? column : row)];
    return operands_of<MatrixLoad>(giver).row[Transposed ? row : column];
  };
  for (int lane = 0; lane < warp_lanes(); lane++) {
    auto& load = operands_of<MatrixLoad>(warp[lane]);
    int row = lane / 4, column = lane % 4 * 2;
    for (int matrix = 0; matrix < load.count; matrix++)
      load.fragment[matrix] = element(matrix, row, column) | element(matrix, row, column + 1) << 16;
  }
}

template <int ExponentBits>
struct FloatElements {
  using Sum = float;
  static constexpr int per_register = 2;
  static Sum unpack(unsigned packed, int i) { return widen(packed >> 16 * i, ExponentBits); }
};

struct ByteElements {
  using Sum = unsigned;  // The instruction wraps around.
  static constexpr int per_register = 4;
  static Sum unpack(unsigned packed, int i) { return int8_t(packed >> 8 * i); }
};

template <class Elements>
void apply_mma(Thread* warp, Bits mask) {
  require_whole_warp(mask, "mma");
  using Sum = typename Elements::Sum;
  constexpr int depth = 8 * Elements::per_register;
  Sum a[16][depth], b[depth][8], product[16][8] = {};
  for (int lane = 0; lane < warp_lanes(); lane++) {
    auto& own = operands_of<Fragments>(warp[lane]);
    for (int element = 0; element < Elements::per_register; element++) {
      int group = lane / 4, k = lane % 4 * Elements::per_register + element;
      for (int i = 0; i < 4; i++)
        a[group + i % 2 * 8][k + i / 2 * depth / 2] = Elements::unpack(own.a[i], element);
      for (int i = 0; i < 2; i++) b[k + i * depth / 2][group] = Elements::unpack(own.b[i], element);
    }
  }
  for (int row = 0; row < 16; row++)
    for (int k = 0; k < depth; k++)
      for (int column = 0; column < 8; column++) product[row][column] += a[row][k] * b[k][column];
  for (int lane = 0; lane < warp_lanes(); lane++) {
    Sum* c = static_cast<Sum*>(operands_of<Fragments>(warp[lane]).c);
    for (int i = 0; i < 4; i++) c[i] += product[lane / 4 + i / 2 * 8][lane % 4 * 2 + i % 2];
  }
}

}  // namespace

void load_matrices(unsigned* fragment, const void* row, int count, bool transposed) {
  if (lane() < 8 * count) check_shared_row(row, "ldmatrix");
  MatrixLoad load{fragment, static_cast<const uint16_t*>(row), count};
  join_warp(whole_warp, transposed ? apply_ldmatrix<true> : apply_ldmatrix<false>, &load);
}

void multiply_accumulate(MmaType type, void* c, const unsigned* a, const unsigned* b) {
  constexpr WarpOperation by_type[] = {apply_mma<FloatElements<5>>, apply_mma<FloatElements<8>>,
                                       apply_mma<ByteElements>};
  Fragments fragments{c, a, b};
  join_warp(whole_warp, by_type[int(type)], &fragments);
}

}  // namespace emulator

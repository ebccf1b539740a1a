// The emulated twin of backends/cuda/kernels/ptx.cuh. Taking that file's include guard replaces
// it, whether it reaches NVRTC from disk, from memory or pasted into the source.
#define TILETUNE_PTX_CUH

inline void cp_async_16(void* shared, const void* global, int source_bytes = 16) {
  emulator::start_copy(shared, global, source_bytes);
}

inline void cp_async_commit() { emulator::commit_copies(); }

template <int Pending>
void cp_async_wait() {
  emulator::wait_for_copies(Pending);
}

inline void ldmatrix_x4(unsigned (&fragment)[4], const void* row) {
  emulator::load_matrices(fragment, row, 4, false);
}

inline void ldmatrix_x4_trans(unsigned (&fragment)[4], const void* row) {
  emulator::load_matrices(fragment, row, 4, true);
}

inline void ldmatrix_x2(unsigned (&fragment)[2], const void* row) {
  emulator::load_matrices(fragment, row, 2, false);
}

inline void ldmatrix_x2_trans(unsigned (&fragment)[2], const void* row) {
  emulator::load_matrices(fragment, row, 2, true);
}

inline void mma_m16n8k16_f16(float (&c)[4], const unsigned (&a)[4], const unsigned (&b)[2]) {
  emulator::multiply_accumulate(emulator::MmaType::f16, c, a, b);
}

inline void mma_m16n8k16_bf16(float (&c)[4], const unsigned (&a)[4], const unsigned (&b)[2]) {
  emulator::multiply_accumulate(emulator::MmaType::bf16, c, a, b);
}

inline void mma_m16n8k32_s8(int (&c)[4], const unsigned (&a)[4], const unsigned (&b)[2]) {
  emulator::multiply_accumulate(emulator::MmaType::s8, c, a, b);
}

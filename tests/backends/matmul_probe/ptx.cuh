// Instructions that do nothing but report the global memory that they would read.
#pragma once

template <int Bytes>
void cp_async(void*, const void* global, int source_bytes) {
  if (source_bytes) record_global(global, source_bytes);
}
inline void cp_async_16(void* shared, const void* global, int source_bytes) {
  cp_async<16>(shared, global, source_bytes);
}
inline void cp_async_commit() {}
template <int Pending> void cp_async_wait() {}
inline void ldmatrix_x4(unsigned*, const void*) {}
inline void ldmatrix_x4_trans(unsigned*, const void*) {}
inline void mma_m16n8k16_f16(float*, const unsigned*, const unsigned*) {}
inline void mma_m16n8k32_s8(int*, const unsigned*, const unsigned*) {}

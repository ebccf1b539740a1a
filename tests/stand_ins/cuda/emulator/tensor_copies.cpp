// Bulk copies of a box between a tensor of two axes and shared memory. Each ends at once.
#include "block.h"
#include "tensor_map.h"

namespace emulator {

// `bytes` is what the kernel's barrier waits for, which only a load has.
void copy_box(void* shared, const void* encoded, int x, int y, bool is_load, unsigned bytes) {
  const TensorMap& map = *static_cast<const TensorMap*>(encoded);
  uintptr_t start = reinterpret_cast<uintptr_t>(shared);
  if (reinterpret_cast<uintptr_t>(encoded) % 64 || start % 128)
    fail(CUDA_ERROR_MISALIGNED_ADDRESS, "a misaligned map or box in a bulk tensor copy");
  if (map.mark != map.valid || map.rank != 2)
    fail(CUDA_ERROR_ILLEGAL_INSTRUCTION, "a bulk tensor copy is given no map of two axes");
  unsigned size = map.element_bytes, row_bytes = map.box[0] * size, step = map.element_strides[1];
  unsigned rows = (map.box[1] + step - 1) / step;
  if (map.swizzle_bytes && map.swizzle_bytes != row_bytes)
    fail(CUDA_ERROR_NOT_SUPPORTED, "a box that is narrower than its swizzle is not emulated");
  // On a GPU the barrier would open too early, or never.
  if (is_load && bytes != rows * row_bytes)
    fail(CUDA_ERROR_LAUNCH_FAILED, "a barrier waits for %u bytes, and the box has %u", bytes,
         rows * row_bytes);
  uintptr_t chunk_mask = map.swizzle_bytes ? map.swizzle_bytes - 16 : 0;
  for (unsigned row = 0; row < rows; row++) {
    for (unsigned column = 0; column < map.box[0]; column++) {
      // A swizzle moves 16-byte chunks, by the low bits of their 128-byte line's number.
      uintptr_t address = start + row * row_bytes + column * size;
      address ^= address >> 3 & chunk_mask;
      check_shared_row(reinterpret_cast<void*>(address & -16), "a bulk tensor copy");
      void* element = reinterpret_cast<void*>(address);
      uint64_t across = int64_t{x} + column, down = int64_t{y} + row * step;
      char* global = map.base + down * map.strides[0] + across * size;
      if (across < map.dims[0] && down < map.dims[1])
        memcpy(is_load ? element : global, is_load ? global : element, size);
      else if (is_load)
        memset(element, map.fills_nan ? poison : 0, size);
    }
  }
}

}  // namespace emulator

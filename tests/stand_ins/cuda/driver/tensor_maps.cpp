// Encodes a tiled tensor map, and refuses all that the reference in cuda.h forbids.
#include <cstdio>

#include "../emulator/tensor_map.h"
#include "driver.h"

#define MAP_REQUIRES(condition)                                                      \
  if (!(condition))                                                                  \
  return fprintf(stderr, "CUDA emulator: a tensor map needs %s\n", #condition), \
         CUDA_ERROR_INVALID_VALUE

CUresult cuTensorMapEncodeTiled(CUtensorMap* encoded, CUtensorMapDataType type, cuuint32_t rank,
                                void* base, const cuuint64_t* dims, const cuuint64_t* strides,
                                const cuuint32_t* box, const cuuint32_t* element_strides,
                                CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
  ENTER_CONTEXT();
  CUdevice device;
  int major, minor;
  RETURN_IF_ERROR(cuCtxGetDevice(&device));
  RETURN_IF_ERROR(cuDeviceComputeCapability(&major, &minor, device));
  // The stand-in lacks the packed types and the swizzles of wider atoms.
  if (major < 9 || type > CU_TENSOR_MAP_DATA_TYPE_TFLOAT32_FTZ ||
      swizzle > CU_TENSOR_MAP_SWIZZLE_128B)
    return CUDA_ERROR_NOT_SUPPORTED;
  constexpr uint8_t type_bytes[] = {1, 2, 4, 4, 8, 8, 2, 4, 8, 2, 4, 4, 4};
  emulator::TensorMap map{static_cast<char*>(base)};
  map.mark = map.valid;
  map.rank = rank;
  map.element_bytes = type_bytes[type];
  map.swizzle_bytes = swizzle ? 16 << swizzle : 0;
  map.is_interleaved = interleave;
  map.fills_nan = fill;
  unsigned alignment = interleave == CU_TENSOR_MAP_INTERLEAVE_32B ? 32 : 16;

  MAP_REQUIRES(reinterpret_cast<uintptr_t>(encoded) % 64 == 0);
  MAP_REQUIRES(interleave <= CU_TENSOR_MAP_INTERLEAVE_32B);
  MAP_REQUIRES(promotion <= CU_TENSOR_MAP_L2_PROMOTION_L2_256B);
  MAP_REQUIRES(fill <= CU_TENSOR_MAP_FLOAT_OOB_FILL_NAN_REQUEST_ZERO_FMA);
  MAP_REQUIRES(rank >= (interleave ? 3 : 1) && rank <= 5);
  MAP_REQUIRES(reinterpret_cast<uintptr_t>(base) % alignment == 0);
  for (unsigned axis = 0; axis < rank; axis++) {
    MAP_REQUIRES(dims[axis] >= 1 && dims[axis] <= 1ull << 31);
    MAP_REQUIRES(box[axis] >= 1 && box[axis] <= 256);
    MAP_REQUIRES(element_strides[axis] >= 1 && element_strides[axis] <= 8);
    map.dims[axis] = dims[axis];
    map.box[axis] = box[axis];
    map.element_strides[axis] = element_strides[axis];
  }
  for (unsigned axis = 0; axis + 1 < rank; axis++) {
    MAP_REQUIRES(strides[axis] % alignment == 0 && strides[axis] < 1ull << 40);
    map.strides[axis] = strides[axis];
  }
  MAP_REQUIRES(interleave || box[0] * map.element_bytes % 16 == 0);
  MAP_REQUIRES(interleave || !swizzle || box[0] * map.element_bytes <= map.swizzle_bytes);
  MAP_REQUIRES(alignment == 16 || swizzle == CU_TENSOR_MAP_SWIZZLE_32B);
  MAP_REQUIRES(!fill || type >= CU_TENSOR_MAP_DATA_TYPE_FLOAT16);
  memcpy(encoded, &map, sizeof map);
  return CUDA_SUCCESS;
}

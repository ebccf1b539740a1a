// The devices: an H100's limits, with a small cache and few multiprocessors to keep tests quick.
#include <cstdio>

#include "driver.h"

namespace driver {
namespace {

int device_count;  // Zero until cuInit succeeds.

int attribute_value(CUdevice_attribute attribute, CUdevice device) {
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return 9;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return 4;
    case CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE: return 256 * 1024;
    case CU_DEVICE_ATTRIBUTE_WARP_SIZE: return warpSize;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK: return emulator::max_block_threads;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR: return 2048;
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR: return 32;
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X: return max_block.x;
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y: return max_block.y;
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z: return max_block.z;
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X: return max_grid.x;
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y: return max_grid.y;
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z: return max_grid.z;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK: return default_shared_bytes;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: return emulator::max_shared_bytes;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR: return 228 * 1024;
    case CU_DEVICE_ATTRIBUTE_RESERVED_SHARED_MEMORY_PER_BLOCK: return 1024;
    case CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK: return block_registers;
    case CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR: return block_registers;
    case CU_DEVICE_ATTRIBUTE_TOTAL_CONSTANT_MEMORY: return 64 * 1024;
    case CU_DEVICE_ATTRIBUTE_CLOCK_RATE: return 1'980'000;
    case CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE: return 2'619'000;
    case CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH: return 5120;
    case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING: return 1;
    case CU_DEVICE_ATTRIBUTE_PCI_BUS_ID: return device + 1;
    default: return 0;
  }
}

}  // namespace

CUresult check_device(CUdevice device) {
  if (!device_count) return CUDA_ERROR_NOT_INITIALIZED;
  return device >= 0 && device < device_count ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

}  // namespace driver

CUresult cuInit(unsigned) {
  const char* visible = getenv("CUDA_VISIBLE_DEVICES");
  if (visible && (*visible == '\0' || *visible == '-')) return CUDA_ERROR_NO_DEVICE;
  std::string count = driver::setting("DEVICES");
  driver::device_count = count.empty() ? 1 : atoi(count.c_str());
  return driver::device_count ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult cuDriverGetVersion(int* version) {
  *version = CUDA_VERSION;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int* count) {
  *count = driver::device_count;
  return driver::check_device(0);
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  *device = ordinal;
  return driver::check_device(ordinal);
}

CUresult cuDeviceGetName(char* name, int size, CUdevice device) {
  snprintf(name, size, "tiletune CPU emulator");
  return driver::check_device(device);
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  *value = driver::attribute_value(attribute, device);
  return driver::check_device(device);
}

CUresult cuDeviceComputeCapability(int* major, int* minor, CUdevice device) {
  cuDeviceGetAttribute(major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device);
  return cuDeviceGetAttribute(minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device);
}

CUresult cuDeviceTotalMem(size_t* bytes, CUdevice device) {
  *bytes = driver::memory_bytes;
  return driver::check_device(device);
}

CUresult cuDeviceGetUuid(CUuuid* uuid, CUdevice device) {
  *uuid = {"CPU emulator"};
  uuid->bytes[15] = device;
  return driver::check_device(device);
}

CUresult cuDeviceGetPCIBusId(char* id, int size, CUdevice device) {
  snprintf(id, size, "0000:%02X:00.0",
           driver::attribute_value(CU_DEVICE_ATTRIBUTE_PCI_BUS_ID, device));
  return driver::check_device(device);
}

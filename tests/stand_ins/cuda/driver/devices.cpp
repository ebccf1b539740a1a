// The devices: an H100's limits, with a small cache and few multiprocessors to keep tests quick.
#include <cstdio>

#include "driver.h"

namespace driver {
namespace {

int device_count;  // Zero until cuInit succeeds.

bool is_mig() { return !setting("MIG").empty(); }

CUuuid uuid_of(CUdevice device) {
  CUuuid uuid{"CPU emulator"};
  uuid.bytes[15] = device;
  std::string digits = device_setting("UUIDS", device, "");
  for (size_t i = 0; i < 16 && 2 * i < digits.size(); i++)
    uuid.bytes[i] = stoi(digits.substr(2 * i, 2), nullptr, 16);
  return uuid;
}

int attribute_value(CUdevice_attribute attribute, CUdevice device) {
  auto number = [&](const char* name, int usual) {
    return stoi(device_setting(name, device, std::to_string(usual)));
  };
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return number("SM", 90) / 10;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return number("SM", 90) % 10;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return multiprocessors;
    case CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE: return number("L2_BYTES", 256 * 1024);
    case CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH: return 1;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_MODE:
      return number("COMPUTE_MODE", setting("EXCLUSIVE").empty() ? 0 : 3);
    case CU_DEVICE_ATTRIBUTE_WARP_SIZE: return 32;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK: return emulator::max_block_threads;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR: return multiprocessor_threads;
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
    case CU_DEVICE_ATTRIBUTE_PCI_BUS_ID: return is_mig() ? 1 : device + 1;
    default: return 0;
  }
}

}  // namespace

// A setting lists a value for each device, and its last value holds for the remaining devices.
std::string device_setting(const std::string& name, CUdevice device, const std::string& usual) {
  std::vector<std::string> values = split(setting(name), ',');
  return values.empty() ? usual : values[std::min<size_t>(device, values.size() - 1)];
}

CUresult find_devices() {
  std::string count = setting("DEVICES");
  device_count = count.empty() ? 1 : atoi(count.c_str());
  return device_count ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult check_device(CUdevice device) {
  if (!device_count) return CUDA_ERROR_NOT_INITIALIZED;
  return device >= 0 && device < device_count ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

}  // namespace driver

CUresult cuInit(unsigned) {
  RETURN_IF_ERROR(driver::injected_call(__func__));
  const char* visible = getenv("CUDA_VISIBLE_DEVICES");
  if (visible && (*visible == '\0' || *visible == '-')) return CUDA_ERROR_NO_DEVICE;
  return driver::is_amd() ? CUDA_ERROR_NO_DEVICE : driver::find_devices();
}

CUresult cuDriverGetVersion(int* version) {
  *version = stoi(driver::device_setting("DRIVER", 0, std::to_string(CUDA_VERSION)));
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
  snprintf(name, size, "tiletune CPU emulator%s", driver::is_mig() ? " MIG 1g.10gb" : "");
  RETURN_IF_ERROR(driver::injected_call(__func__));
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
  *uuid = driver::uuid_of(device);
  return driver::check_device(device);
}

// cuda.h renames the call above to cuDeviceGetUuid_v2. Its first version, which CUDA 12 still
// gives under the plain name, tells the UUID of the whole GPU for each of its MIG slices.
extern "C" CUresult first_uuid_call(CUuuid* uuid, CUdevice device) asm("cuDeviceGetUuid");
CUresult first_uuid_call(CUuuid* uuid, CUdevice device) {
  *uuid = driver::is_mig() ? CUuuid{"MIG parent"} : driver::uuid_of(device);
  return driver::check_device(device);
}

CUresult cuDeviceGetPCIBusId(char* id, int size, CUdevice device) {
  snprintf(id, size, "0000:%02X:00.0",
           driver::attribute_value(CU_DEVICE_ATTRIBUTE_PCI_BUS_ID, device));
  return driver::check_device(device);
}

// The same library as libamdhip64.so. HIP's errors have the numbers of CUDA's, so most calls are
// only forwarded.
#include <cstdio>

#include "driver.h"

namespace driver {
namespace {

// The members of hipDeviceProp_t that are filled in, at their offsets in ROCm 6 and 7.
struct HipProperties {
  char name[256], uuid[16], gap0[16];
  size_t memory_bytes, shared_bytes;
  int gap1, lanes, gap2[2], max_threads, gap3[16], compute_units, gap4[56], l2_bytes, gap5[135];
  char architecture[256], gap6[56];
};
static_assert(offsetof(HipProperties, architecture) == 1160 && sizeof(HipProperties) == 1472);

// HIP's ordinals, as the emulator's devices. ROCr filters first, and HIP filters what is left.
std::vector<CUdevice> visible_devices() {
  std::vector<CUdevice> devices;
  int count = 0;
  if (!find_devices()) cuDeviceGetCount(&count);
  for (int i = 0; i < count; i++) devices.push_back(i);
  for (const char* variable : {"ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"}) {
    if (!getenv(variable)) continue;
    std::vector<CUdevice> kept;
    for (const std::string& each : split(getenv(variable), ',')) {
      size_t place = atoi(each.c_str());
      if (place >= devices.size()) break;
      kept.push_back(devices[place]);
    }
    devices = kept;
  }
  return devices;
}

CUresult device_at(int ordinal, CUdevice* device) {
  std::vector<CUdevice> devices = visible_devices();
  if (size_t(ordinal) >= devices.size()) return CUDA_ERROR_INVALID_DEVICE;
  *device = devices[ordinal];
  return CUDA_SUCCESS;
}

// ROCm does not return a kernel's bad access as an error.
CUresult unless_faulted(CUresult error) {
  if (error != CUDA_ERROR_ILLEGAL_ADDRESS && error != CUDA_ERROR_MISALIGNED_ADDRESS) return error;
  fprintf(stderr, "Memory access fault by GPU node-1. Reason: Page not present.\n");
  abort();
}

}  // namespace

bool is_for_current_gfx(const void* code_object, size_t size) {
  CUdevice device;
  if (cuCtxGetDevice(&device)) return false;
  std::string target = "amdhsa--" + device_setting("GFX", device, "");
  return memmem(code_object, size, target.data(), target.size());
}

}  // namespace driver

#define HIP_CALL(name, parameters, forwarded) \
  extern "C" CUresult name parameters { return driver::unless_faulted(forwarded); }

HIP_CALL(hipDeviceSynchronize, (), cuCtxSynchronize())
HIP_CALL(hipMemGetInfo, (size_t* free, size_t* total), cuMemGetInfo(free, total))
HIP_CALL(hipMalloc, (CUdeviceptr* address, size_t bytes), cuMemAlloc(address, bytes))
HIP_CALL(hipFree, (CUdeviceptr address), cuMemFree(address))
HIP_CALL(hipMemcpyHtoD, (CUdeviceptr to, void* from, size_t n), cuMemcpyHtoD(to, from, n))
HIP_CALL(hipMemcpyDtoH, (void* to, CUdeviceptr from, size_t n), cuMemcpyDtoH(to, from, n))
HIP_CALL(hipMemcpyDtoD, (CUdeviceptr to, CUdeviceptr from, size_t n), cuMemcpyDtoD(to, from, n))
HIP_CALL(hipModuleLoadData, (CUmodule* module, void* code), cuModuleLoadData(module, code))
HIP_CALL(hipModuleUnload, (CUmodule module), cuModuleUnload(module))
HIP_CALL(hipModuleGetFunction, (CUfunction* function, CUmodule module, const char* name),
         cuModuleGetFunction(function, module, name))
HIP_CALL(hipModuleGetGlobal, (CUdeviceptr* address, size_t* n, CUmodule module, const char* name),
         cuModuleGetGlobal(address, n, module, name))
HIP_CALL(hipModuleLaunchKernel,
         (CUfunction function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by,
          unsigned bz, unsigned shared, CUstream stream, void** values, void** extra),
         extra ? CUDA_ERROR_NOT_SUPPORTED
               : cuLaunchKernel(function, gx, gy, gz, bx, by, bz, shared, stream, values, nullptr))
HIP_CALL(hipModuleLaunchCooperativeKernel,
         (CUfunction function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by,
          unsigned bz, unsigned shared, CUstream stream, void** values),
         cuLaunchCooperativeKernel(function, gx, gy, gz, bx, by, bz, shared, stream, values))
HIP_CALL(hipEventCreateWithFlags, (CUevent* event, unsigned flags), cuEventCreate(event, flags))
HIP_CALL(hipEventRecord, (CUevent event, CUstream stream), cuEventRecord(event, stream))
HIP_CALL(hipEventQuery, (CUevent event), cuEventQuery(event))
HIP_CALL(hipEventSynchronize, (CUevent event), cuEventSynchronize(event))
HIP_CALL(hipEventElapsedTime, (float* ms, CUevent start, CUevent end),
         cuEventElapsedTime(ms, start, end))

extern "C" CUresult hipRuntimeGetVersion(int* version) {
  *version = 60342134;
  return CUDA_SUCCESS;
}

extern "C" CUresult hipGetDeviceCount(int* count) {
  RETURN_IF_ERROR(driver::injected_error("cuInit"));
  *count = driver::visible_devices().size();
  return *count ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

extern "C" CUresult hipSetDevice(int ordinal) {
  CUdevice device;
  CUcontext context;
  RETURN_IF_ERROR(driver::device_at(ordinal, &device));
  RETURN_IF_ERROR(cuDevicePrimaryCtxRetain(&context, device));
  return cuCtxSetCurrent(context);
}

extern "C" CUresult hipDeviceGetPCIBusId(char* id, int size, int ordinal) {
  CUdevice device;
  RETURN_IF_ERROR(driver::device_at(ordinal, &device));
  return cuDeviceGetPCIBusId(id, size, device);
}

extern "C" CUresult hipGetDevicePropertiesR0600(void* result, int ordinal) {
  using namespace driver;
  CUdevice device;
  RETURN_IF_ERROR(device_at(ordinal, &device));
  std::string gfx = device_setting("GFX", device, "");
  std::string serial = device_setting("SERIALS", device, "0123456789abcde" + std::to_string(device));
  bool is_cdna = gfx.size() == 6;
  HipProperties properties{};
  RETURN_IF_ERROR(cuDeviceGetName(properties.name, sizeof properties.name, device));
  serial.copy(properties.uuid, sizeof properties.uuid);
  (gfx + (is_cdna ? ":sramecc+:xnack-" : "")).copy(properties.architecture, 255);
  properties.memory_bytes = memory_bytes;
  properties.shared_bytes = lds_bytes;
  properties.lanes = is_cdna ? 64 : 32;
  properties.max_threads = emulator::max_block_threads;
  properties.compute_units = multiprocessors;
  cuDeviceGetAttribute(&properties.l2_bytes, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, device);
  memcpy(result, &properties, sizeof properties);
  return CUDA_SUCCESS;
}

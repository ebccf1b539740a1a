// How a client finds the calls, and what the errors are called.
#include <dlfcn.h>

#include <cstdio>

#include "driver.h"

namespace driver {

// Every call of cuda.h that no file here defines ends up in this one; see build.py.
int refuse_call(const char* name) {
  fprintf(stderr, "CUDA emulator: %s is not implemented\n", name);
  return CUDA_ERROR_NOT_SUPPORTED;
}

}  // namespace driver

// cuda.h declares most calls in one version only, whose symbol may have a suffix.
CUresult cuGetProcAddress(const char* name, void** address, int version, cuuint64_t,
                          CUdriverProcAddressQueryResult* status) {
  static void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  for (const char* suffix : {"", "_v2", "_v3", "_v4"})
    if ((*address = dlsym(library, (std::string(name) + suffix).c_str()))) break;
  if (!strcmp(name, "cuGetProcAddress") && version >= 12000)
    *address = dlsym(library, "cuGetProcAddress_v2");
  if (!strcmp(name, "cuDeviceGetUuid") && version >= 11040)
    *address = dlsym(library, "cuDeviceGetUuid_v2");
  if (status)
    *status = *address ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
  return CUDA_SUCCESS;
}

// cuda.h renames the call above to cuGetProcAddress_v2. IREE looks for the first version.
extern "C" CUresult first_address_call(const char*, void**, int, cuuint64_t) asm("cuGetProcAddress");
CUresult first_address_call(const char* name, void** address, int version, cuuint64_t flags) {
  return cuGetProcAddress(name, address, version, flags, nullptr);
}

CUresult cuGetErrorName(CUresult error, const char** name) {
  *name = driver::error_name(error);
  return *name ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

// The real driver's words for the errors that a tuner meets, and the name for the rest.
CUresult cuGetErrorString(CUresult error, const char** text) {
  switch (error) {
    case CUDA_SUCCESS: *text = "no error"; break;
    case CUDA_ERROR_INVALID_VALUE: *text = "invalid argument"; break;
    case CUDA_ERROR_OUT_OF_MEMORY: *text = "out of memory"; break;
    case CUDA_ERROR_NO_DEVICE: *text = "no CUDA-capable device is detected"; break;
    case CUDA_ERROR_NOT_FOUND: *text = "named symbol not found"; break;
    case CUDA_ERROR_ILLEGAL_ADDRESS: *text = "an illegal memory access was encountered"; break;
    case CUDA_ERROR_MISALIGNED_ADDRESS: *text = "misaligned address"; break;
    case CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES:
      *text = "too many resources requested for launch";
      break;
    case CUDA_ERROR_LAUNCH_FAILED: *text = "unspecified launch failure"; break;
    default: return cuGetErrorName(error, text);
  }
  return CUDA_SUCCESS;
}

// The common part of HIP's host API, whose real header hiprtc cannot parse. A file's host code is
// parsed and never built, so it is enough that these names exist.
#pragma once

enum hipError_t {
  hipSuccess, hipErrorInvalidValue, hipErrorOutOfMemory, hipErrorInvalidConfiguration,
  hipErrorInvalidDevice, hipErrorNoDevice, hipErrorNotReady, hipErrorNotSupported,
  hipErrorInvalidHandle, hipErrorLaunchFailure, hipErrorUnknown
};
enum hipMemcpyKind {
  hipMemcpyHostToHost, hipMemcpyHostToDevice, hipMemcpyDeviceToHost, hipMemcpyDeviceToDevice,
  hipMemcpyDefault
};
enum hipDeviceAttribute_t {
  hipDeviceAttributeMultiprocessorCount, hipDeviceAttributeWarpSize,
  hipDeviceAttributeMaxThreadsPerBlock, hipDeviceAttributeMaxSharedMemoryPerBlock,
  hipDeviceAttributeCooperativeLaunch
};
enum hipFuncAttribute { hipFuncAttributeMaxDynamicSharedMemorySize };

typedef struct ihipStream_t* hipStream_t;
typedef struct ihipEvent_t* hipEvent_t;

struct hipDeviceProp_t {
  char name[256], gcnArchName[256];
  size_t totalGlobalMem, sharedMemPerBlock, totalConstMem, maxSharedMemoryPerMultiProcessor;
  int major, minor, warpSize, regsPerBlock, multiProcessorCount, maxThreadsPerBlock,
      maxThreadsPerMultiProcessor, maxThreadsDim[3], maxGridSize[3], clockRate, memoryClockRate,
      memoryBusWidth, l2CacheSize, cooperativeLaunch;
};

// hiprtc's own dim3 can be made only in device code.
struct __hipcc_dim3 : dim3 {
  constexpr __host__ __device__ __hipcc_dim3(unsigned __x = 1, unsigned __y = 1, unsigned __z = 1)
      : dim3(__x, __y, __z) {}
  template <class _Size, class = decltype(&_Size::operator dim3)>
  __device__ __hipcc_dim3(const _Size& __size) : dim3(__size) {}
  __host__ __device__ __hipcc_dim3(const dim3& __size) : dim3(__size) {}
};
#define dim3 __hipcc_dim3

#define hipStreamPerThread ((hipStream_t)2)
#define hipStreamLegacy ((hipStream_t)1)
#define hipStreamDefault 0
#define hipStreamNonBlocking 1
#define hipHostMallocDefault 0
#define HIP_SYMBOL(name) name
#define HIP_KERNEL_NAME(...) __VA_ARGS__
#define hipLaunchKernelGGL(kernel, grid, block, shared_bytes, stream, ...) \
  (kernel)<<<(grid), (block), (shared_bytes), (stream)>>>(__VA_ARGS__)

// clang turns <<<>>> into a call of one of these.
extern "C" hipError_t __hipPushCallConfiguration(dim3, dim3, size_t = 0, hipStream_t = nullptr);
extern "C" hipError_t hipConfigureCall(dim3, dim3, size_t = 0, hipStream_t = nullptr);

const char* hipGetErrorName(hipError_t);
const char* hipGetErrorString(hipError_t);

hipError_t hipGetLastError(...), hipPeekAtLastError(...), hipGetDevice(...), hipSetDevice(...),
    hipGetDeviceCount(...), hipGetDeviceProperties(...), hipDeviceGetAttribute(...),
    hipDeviceSynchronize(...), hipDeviceReset(...), hipMalloc(...), hipMallocAsync(...),
    hipMallocManaged(...), hipHostMalloc(...), hipFree(...), hipFreeAsync(...), hipHostFree(...),
    hipMemGetInfo(...), hipMemcpy(...), hipMemcpyAsync(...), hipMemcpy2D(...),
    hipMemcpyWithStream(...), hipGetStreamDeviceId(...), hipMemcpyHtoD(...),
    hipMemcpyDtoH(...), hipMemcpyToSymbol(...), hipMemcpyToSymbolAsync(...),
    hipMemcpyFromSymbol(...), hipGetSymbolAddress(...), hipGetSymbolSize(...), hipMemset(...),
    hipMemsetAsync(...), hipStreamCreate(...), hipStreamCreateWithFlags(...),
    hipStreamDestroy(...), hipStreamSynchronize(...), hipStreamWaitEvent(...), hipEventCreate(...),
    hipEventDestroy(...), hipEventRecord(...), hipEventSynchronize(...), hipEventElapsedTime(...),
    hipFuncSetAttribute(...), hipLaunchKernel(...), hipLaunchCooperativeKernel(...),
    hipOccupancyMaxActiveBlocksPerMultiprocessor(...), hipOccupancyMaxPotentialBlockSize(...);

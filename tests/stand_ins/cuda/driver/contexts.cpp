// Contexts. Each knows its device; all share one memory and one queue.
#include <map>

#include "driver.h"

struct CUctx_st {
  CUdevice device;
};

namespace driver {
namespace {

thread_local std::vector<CUcontext> context_stack;
std::map<CUdevice, int> retained;

CUcontext current_context() { return context_stack.empty() ? nullptr : context_stack.back(); }

}  // namespace

CUresult context_status() {
  RETURN_IF_ERROR(check_device(0));
  return current_context() ? fault : CUDA_ERROR_INVALID_CONTEXT;
}

}  // namespace driver

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  RETURN_IF_ERROR(driver::check_device(device));
  std::lock_guard lock(driver::mutex);
  RETURN_IF_ERROR(driver::injected_call(__func__));
  RETURN_IF_ERROR(driver::claim_device(device));
  static std::map<CUdevice, CUctx_st> primary;
  *context = &(primary[device] = {device});
  ++driver::retained[device];
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
  RETURN_IF_ERROR(driver::check_device(device));
  std::lock_guard lock(driver::mutex);
  if (driver::retained[device]) --driver::retained[device];
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned* flags, int* active) {
  RETURN_IF_ERROR(driver::check_device(device));
  std::lock_guard lock(driver::mutex);
  *flags = 0;
  *active = driver::retained[device] > 0;
  return CUDA_SUCCESS;
}

CUresult cuCtxCreate(CUcontext* context, CUctxCreateParams*, unsigned, CUdevice device) {
  RETURN_IF_ERROR(cuDevicePrimaryCtxRetain(context, device));
  return cuCtxPushCurrent(*context);
}

CUresult cuCtxDestroy(CUcontext context) {
  return context == driver::current_context() ? cuCtxPopCurrent(nullptr) : CUDA_SUCCESS;
}

CUresult cuCtxDetach(CUcontext context) { return cuCtxDestroy(context); }

CUresult cuCtxPushCurrent(CUcontext context) {
  if (!context) return CUDA_ERROR_INVALID_CONTEXT;
  driver::context_stack.push_back(context);
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  if (!driver::current_context()) return CUDA_ERROR_INVALID_CONTEXT;
  if (context) *context = driver::current_context();
  driver::context_stack.pop_back();
  return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
  cuCtxPopCurrent(nullptr);
  return context ? cuCtxPushCurrent(context) : CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  *context = driver::current_context();
  return driver::check_device(0);
}

CUresult cuCtxGetDevice(CUdevice* device) {
  if (!driver::current_context()) return CUDA_ERROR_INVALID_CONTEXT;
  *device = driver::current_context()->device;
  return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize() {
  ENTER_CONTEXT();
  return driver::finish_queue();
}

// Cubins that NVRTC did not build, which are Triton's. site/triton_twin.py runs them.
#include "driver.h"

namespace driver {
namespace {

using Interpreter = int (*)(const unsigned* grid, void** arguments);
Interpreter interpreter;

}  // namespace

bool takes_foreign_cubins() { return interpreter; }

CUmodule load_foreign_cubin() {
  static const emulator::Kernel any{"", nullptr, nullptr, nullptr, 0,
                                    {0, 0, 0, emulator::max_block_threads}};
  auto module = new CUmod_st{};
  module->functions.push_back({module, &any, default_shared_bytes});
  return module;
}

}  // namespace driver

extern "C" void emulator_set_interpreter(driver::Interpreter function) {
  driver::interpreter = function;
}

// Triton is given PyTorch's CPU tensors, so every address passes for a device's.
CUresult cuPointerGetAttribute(void* value, CUpointer_attribute attribute, CUdeviceptr address) {
  if (!driver::interpreter || attribute != CU_POINTER_ATTRIBUTE_DEVICE_POINTER)
    return CUDA_ERROR_NOT_SUPPORTED;
  *static_cast<CUdeviceptr*>(value) = address;
  return CUDA_SUCCESS;
}

CUresult cuFuncSetCacheConfig(CUfunction, CUfunc_cache) { return driver::context_status(); }

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void** arguments,
                          void**) {
  using namespace driver;
  ENTER_CONTEXT();
  if (function->module->twin) return CUDA_ERROR_NOT_SUPPORTED;
  RETURN_IF_ERROR(check_geometry(function, {config->gridDimX, config->gridDimY, config->gridDimZ},
                                 {config->blockDimX, config->blockDimY, config->blockDimZ},
                                 config->sharedMemBytes));
  const std::string& name = function->module->foreign_name;
  RETURN_IF_ERROR(injected_error(name));
  enqueue("kernel " + name, [&] {
    RETURN_IF_ERROR(injected_error("running " + name));
    return CUresult(interpreter(&config->gridDimX, arguments));
  });
  // PyTorch's work on CPU tensors does not wait for the queue, so the kernel runs at once. Its
  // fault still shows only in a later call, as on a GPU.
  finish_queue();
  return CUDA_SUCCESS;
}

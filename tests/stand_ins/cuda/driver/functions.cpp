// A kernel's attributes, and its launch, refused for the reasons a real driver has.
#include <algorithm>

#include "driver.h"

namespace driver {
namespace {

// Where a parameter lies in the packed buffer of arguments.
size_t parameter_offset(const emulator::Kernel& kernel, unsigned index) {
  size_t offset = 0;
  for (unsigned i = 0; i < index; i++) {
    offset += kernel.parameters[i].size;
    if (i + 1 < kernel.parameter_count) offset += -offset % kernel.parameters[i + 1].alignment;
  }
  return offset;
}

struct alignas(alignof(CUtensorMap)) ArgumentBuffer {
  char bytes[32768];
};

// Copies the arguments, since the caller may change them before the kernel runs.
CUresult pack_arguments(const emulator::Kernel& kernel, void** pointers, void** extra,
                        std::string* packed) {
  packed->resize(parameter_offset(kernel, kernel.parameter_count));
  if (packed->empty()) return CUDA_SUCCESS;
  if (!pointers == !extra) return CUDA_ERROR_INVALID_VALUE;
  if (pointers) {
    for (unsigned i = 0; i < kernel.parameter_count; i++)
      memcpy(packed->data() + parameter_offset(kernel, i), pointers[i], kernel.parameters[i].size);
    return CUDA_SUCCESS;
  }
  const void* buffer = nullptr;
  size_t size = 0;
  for (; extra[0] != CU_LAUNCH_PARAM_END; extra += 2) {
    if (extra[0] == CU_LAUNCH_PARAM_BUFFER_POINTER) buffer = extra[1];
    if (extra[0] == CU_LAUNCH_PARAM_BUFFER_SIZE) size = *static_cast<size_t*>(extra[1]);
  }
  if (!buffer || size < packed->size()) return CUDA_ERROR_INVALID_VALUE;
  memcpy(packed->data(), buffer, packed->size());
  return CUDA_SUCCESS;
}

bool fits(dim3 size, dim3 limit) {
  return size.x && size.y && size.z && size.x <= limit.x && size.y <= limit.y && size.z <= limit.z;
}

CUresult run_kernel(CUmodule module, emulator::Launch launch, const std::string& packed) {
  static ArgumentBuffer aligned;
  memcpy(aligned.bytes, packed.data(), packed.size());
  std::vector<void*> arguments;
  for (unsigned i = 0; i < launch.kernel->parameter_count; i++)
    arguments.push_back(aligned.bytes + parameter_offset(*launch.kernel, i));
  launch.arguments = arguments.data();
  launch.static_shared = module->static_shared();
  RETURN_IF_ERROR(injected_error(std::string("running ") + launch.kernel->name));
  RETURN_IF_ERROR(emulator::run(launch));
  return check_no_overrun(launch.kernel->name);
}

}  // namespace

CUresult check_geometry(CUfunction function, dim3 grid, dim3 block, size_t shared_bytes) {
  if (!fits(grid, max_grid) || !fits(block, max_block)) return CUDA_ERROR_INVALID_VALUE;
  int threads = block.x * block.y * block.z;
  if (threads > function->kernel->resources.max_threads) return CUDA_ERROR_INVALID_VALUE;
  if (shared_bytes > size_t(function->max_dynamic_shared_bytes)) return CUDA_ERROR_INVALID_VALUE;
  return threads > function->max_threads() ? CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES : CUDA_SUCCESS;
}

}  // namespace driver

// A thread is given registers in eights, and a block is given warps in fours.
int CUfunc_st::max_threads() const {
  if (driver::is_amd()) return kernel->resources.max_threads;
  int registers = std::max(8, (kernel->resources.registers + 7) / 8 * 8);
  return std::min(kernel->resources.max_threads, driver::block_registers / registers / 128 * 128);
}

CUresult cuFuncGetAttribute(int* value, CUfunction_attribute attribute, CUfunction function) {
  ENTER_CONTEXT();
  const emulator::Resources& resources = function->kernel->resources;
  switch (attribute) {
    case CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK: *value = function->max_threads(); break;
    case CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES: *value = resources.static_shared_bytes; break;
    case CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES: *value = resources.local_bytes; break;
    case CU_FUNC_ATTRIBUTE_NUM_REGS: *value = resources.registers; break;
    case CU_FUNC_ATTRIBUTE_PTX_VERSION:
    case CU_FUNC_ATTRIBUTE_BINARY_VERSION: *value = 90; break;
    case CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES:
      *value = function->max_dynamic_shared_bytes;
      break;
    default: *value = 0;
  }
  return CUDA_SUCCESS;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
  ENTER_CONTEXT();
  if (attribute == CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT) return CUDA_SUCCESS;
  int available = emulator::max_shared_bytes - function->kernel->resources.static_shared_bytes;
  if (attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) return CUDA_ERROR_INVALID_VALUE;
  if (value < 0 || value > available) return CUDA_ERROR_INVALID_VALUE;
  function->max_dynamic_shared_bytes = value;
  return CUDA_SUCCESS;
}

CUresult cuFuncGetParamInfo(CUfunction function, size_t index, size_t* offset, size_t* size) {
  ENTER_CONTEXT();
  if (index >= function->kernel->parameter_count) return CUDA_ERROR_INVALID_VALUE;
  *offset = driver::parameter_offset(*function->kernel, index);
  if (size) *size = function->kernel->parameters[index].size;
  return CUDA_SUCCESS;
}

// PyCUDA calls this before each launch, though the launch gives the shape again.
CUresult cuFuncSetBlockShape(CUfunction, int, int, int) { return driver::context_status(); }

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream, void** pointers, void** extra) {
  using namespace driver;
  ENTER_CONTEXT();
  emulator::Launch launch{};
  launch.kernel = function->kernel;
  launch.grid = {grid_x, grid_y, grid_z};
  launch.block = {block_x, block_y, block_z};
  launch.dynamic_shared_bytes = shared_bytes;
  launch.reverse_order = setting("ORDER") == "reverse";
  launch.early_copies = setting("ASYNC_COPIES") == "early";
  RETURN_IF_ERROR(check_geometry(function, launch.grid, launch.block, shared_bytes));
  RETURN_IF_ERROR(injected_error(launch.kernel->name));
  std::string packed;
  RETURN_IF_ERROR(pack_arguments(*launch.kernel, pointers, extra, &packed));
  enqueue(std::string("kernel ") + launch.kernel->name,
          [=] { return run_kernel(function->module, launch, packed); });
  return CUDA_SUCCESS;
}

// Blocks still run one at a time, so only the launch's own conditions are those of a GPU.
CUresult cuLaunchCooperativeKernel(CUfunction function, unsigned grid_x, unsigned grid_y,
                                   unsigned grid_z, unsigned block_x, unsigned block_y,
                                   unsigned block_z, unsigned shared_bytes, CUstream stream,
                                   void** pointers) {
  using namespace driver;
  ENTER_CONTEXT();
  size_t threads = size_t{grid_x} * grid_y * grid_z * block_x * block_y * block_z;
  if (threads > multiprocessors * multiprocessor_threads)
    return CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE;
  enqueue("cooperative", [] { return CUDA_SUCCESS; });
  return cuLaunchKernel(function, grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes,
                        stream, pointers, nullptr);
}

// Copies and fills. All host memory is pageable, so only work within the device stays queued.
#include <algorithm>

#include "driver.h"

namespace driver {
namespace {

void* on_host(CUdeviceptr address) { return reinterpret_cast<void*>(address); }

CUresult check_range(CUdeviceptr address, size_t bytes) {
  return bytes == 0 || is_mapped(on_host(address), bytes) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

void enqueue_copy(const std::string& direction, void* to, const void* from, size_t bytes) {
  enqueue("copy " + direction + " " + std::to_string(bytes), [=] {
    memmove(to, from, bytes);
    return CUDA_SUCCESS;
  });
}

template <class Word>
CUresult enqueue_fill(CUdeviceptr address, Word value, size_t count) {
  ENTER_CONTEXT();
  RETURN_IF_ERROR(check_range(address, count * sizeof value));
  if (address % sizeof value) return CUDA_ERROR_INVALID_VALUE;
  enqueue("memset " + std::to_string(count * sizeof value), [=] {
    std::fill_n(static_cast<Word*>(on_host(address)), count, value);
    return CUDA_SUCCESS;
  });
  return CUDA_SUCCESS;
}

}  // namespace
}  // namespace driver

CUresult cuMemcpyHtoD(CUdeviceptr to, const void* from, size_t bytes) {
  ENTER_CONTEXT();
  RETURN_IF_ERROR(driver::check_range(to, bytes));
  driver::enqueue_copy("HtoD", driver::on_host(to), from, bytes);
  return driver::finish_queue();
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes, CUstream) {
  ENTER_CONTEXT();
  RETURN_IF_ERROR(driver::check_range(to, bytes));
  // The caller may reuse pageable memory as soon as this returns.
  std::string staged(static_cast<const char*>(from), bytes);
  driver::enqueue("copy HtoD " + std::to_string(bytes), [to, staged = std::move(staged)] {
    memcpy(driver::on_host(to), staged.data(), staged.size());
    return CUDA_SUCCESS;
  });
  return CUDA_SUCCESS;
}

CUresult cuMemcpyDtoH(void* to, CUdeviceptr from, size_t bytes) {
  ENTER_CONTEXT();
  RETURN_IF_ERROR(driver::check_range(from, bytes));
  driver::enqueue_copy("DtoH", to, driver::on_host(from), bytes);
  return driver::finish_queue();
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes, CUstream) {
  return cuMemcpyDtoH(to, from, bytes);
}

CUresult cuMemcpyDtoD(CUdeviceptr to, CUdeviceptr from, size_t bytes) {
  ENTER_CONTEXT();
  RETURN_IF_ERROR(driver::check_range(to, bytes));
  RETURN_IF_ERROR(driver::check_range(from, bytes));
  driver::enqueue_copy("DtoD", driver::on_host(to), driver::on_host(from), bytes);
  return CUDA_SUCCESS;
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream) {
  return cuMemcpyDtoD(to, from, bytes);
}

CUresult cuMemsetD8(CUdeviceptr address, unsigned char value, size_t count) {
  return driver::enqueue_fill(address, value, count);
}

CUresult cuMemsetD8Async(CUdeviceptr address, unsigned char value, size_t count, CUstream) {
  return driver::enqueue_fill(address, value, count);
}

CUresult cuMemsetD32(CUdeviceptr address, unsigned value, size_t count) {
  return driver::enqueue_fill(address, value, count);
}

CUresult cuMemsetD32Async(CUdeviceptr address, unsigned value, size_t count, CUstream) {
  return driver::enqueue_fill(address, value, count);
}

// Device memory: host pages between two guards, with the buffer as near the end as it can be.
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <map>

#include "driver.h"

namespace driver {
namespace {

using emulator::Span;

constexpr size_t buffer_alignment = 256;  // What cuMemAlloc promises.
constexpr size_t guard_bytes = 16 << 20;
constexpr size_t max_poisoned_bytes = 16 << 20;  // More would make large buffers slow to allocate.

struct Allocation {
  Span buffer;
  Span slack;    // From the buffer's end to the guard; it must stay poisoned.
  Span mapping;  // Empty for a module's variable.
};

std::map<const void*, Allocation, std::greater<>> allocations;
size_t allocated_bytes;

size_t free_bytes() {
  std::string at_start = setting("FREE_BYTES");
  return (at_start.empty() ? memory_bytes : stoull(at_start)) - allocated_bytes;
}

size_t round_up(size_t size, size_t multiple) { return size + -size % multiple; }

}  // namespace

void add_variable(Span variable) { allocations[variable.start] = {variable, {}, {}}; }

void remove_variable(Span variable) { allocations.erase(variable.start); }

bool is_mapped(const void* address, size_t bytes) {
  auto below = allocations.lower_bound(address);
  return below != allocations.end() && below->second.buffer.holds(address, bytes);
}

CUresult check_no_overrun(const char* kernel) {
  for (const auto& [start, allocation] : allocations) {
    if (allocation.slack.is_poisoned()) continue;
    fprintf(stderr, "CUDA emulator: a write past the %zu bytes at %p, in kernel %s\n",
            allocation.buffer.size, start, kernel);
    return CUDA_ERROR_ILLEGAL_ADDRESS;
  }
  return CUDA_SUCCESS;
}

}  // namespace driver

CUresult cuMemGetInfo(size_t* free, size_t* total) {
  ENTER_CONTEXT();
  *total = driver::memory_bytes;
  *free = driver::free_bytes();
  return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t size) {
  using namespace driver;
  ENTER_CONTEXT();
  if (size == 0) return CUDA_ERROR_INVALID_VALUE;
  if (size > free_bytes()) return CUDA_ERROR_OUT_OF_MEMORY;
  size_t padded = round_up(size, buffer_alignment), usable = round_up(size, getpagesize());
  size_t mapped = usable + 2 * guard_bytes;
  void* pages =
      mmap(nullptr, mapped, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (pages == MAP_FAILED) return CUDA_ERROR_OUT_OF_MEMORY;
  char* mapping = static_cast<char*>(pages);
  char* start = mapping + guard_bytes + usable - padded;
  mprotect(mapping + guard_bytes, usable, PROT_READ | PROT_WRITE);
  memset(mapping + guard_bytes, emulator::poison, std::min(usable, max_poisoned_bytes));
  memset(start + size, emulator::poison, padded - size);
  allocations[start] = {{start, size}, {start + size, padded - size}, {mapping, mapped}};
  allocated_bytes += size;
  *address = reinterpret_cast<CUdeviceptr>(start);
  return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr address) {
  using namespace driver;
  ENTER_CONTEXT();
  RETURN_IF_ERROR(finish_queue());
  auto found = allocations.find(reinterpret_cast<void*>(address));
  if (found == allocations.end() || !found->second.mapping.size) return CUDA_ERROR_INVALID_VALUE;
  munmap(found->second.mapping.start, found->second.mapping.size);
  allocated_bytes -= found->second.buffer.size;
  allocations.erase(found);
  return CUDA_SUCCESS;
}

// A block's shared memory, and the asynchronous copies into it.
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "block.h"

namespace emulator {
namespace {

constexpr size_t shared_guard_bytes = 1 << 20;

// The dynamic buffer starts at a fixed address, so its guard page seldom follows at once.
// This is the gap, which must stay poisoned.
Span shared_slack;

void land(const AsyncCopy& copy) { memcpy(copy.destination, copy.bytes, sizeof copy.bytes); }

void check_aligned(const void* address, const char* instruction) {
  if (reinterpret_cast<uintptr_t>(address) % 16)
    fail(CUDA_ERROR_MISALIGNED_ADDRESS, "misaligned address %p in %s", address, instruction);
}

}  // namespace

void* dynamic_shared() {
  static void* mapping = mmap(nullptr, 3 * shared_guard_bytes, PROT_NONE,
                              MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return static_cast<char*>(mapping) + shared_guard_bytes;
}

void map_shared_memory() {
  char* start = static_cast<char*>(dynamic_shared());
  size_t size = launch->dynamic_shared_bytes;
  shared_slack = {start + size, -size % getpagesize()};
  mprotect(start, shared_guard_bytes, PROT_NONE);
  mprotect(start, size, PROT_READ | PROT_WRITE);
  memset(shared_slack.start, poison, shared_slack.size);
}

void poison_shared_memory() {
  memset(dynamic_shared(), poison, launch->dynamic_shared_bytes);
  std::fill_n(launch->static_shared.start, launch->static_shared.size, poison);
}

void check_no_shared_overrun() {
  if (!shared_slack.is_poisoned())
    fail(CUDA_ERROR_ILLEGAL_ADDRESS, "a thread of the block wrote past dynamic shared memory");
}

void check_shared_row(const void* address, const char* instruction) {
  check_aligned(address, instruction);
  Span dynamic{static_cast<char*>(dynamic_shared()), launch->dynamic_shared_bytes};
  if (!dynamic.holds(address, 16) && !launch->static_shared.holds(address, 16))
    fail(CUDA_ERROR_ILLEGAL_ADDRESS, "address %p in %s is outside shared memory", address,
         instruction);
}

// A copy lands either as early as PTX allows, here, or as late, at the wait that covers it.
void start_copy(void* shared, const void* global, int source_bytes) {
  check_shared_row(shared, "cp.async");
  check_aligned(global, "cp.async");
  if (source_bytes < 0 || source_bytes > 16)
    fail(CUDA_ERROR_LAUNCH_FAILED, "cp.async of 16 bytes is given %d source bytes", source_bytes);
  AsyncCopy copy{shared, {}, current->committed_groups};
  std::copy_n(static_cast<const char*>(global), source_bytes, copy.bytes);
  if (launch->early_copies) land(copy);
  else current->copies.push_back(copy);
}

void commit_copies() { current->committed_groups++; }

void wait_for_copies(int pending_groups) {
  auto& copies = current->copies;
  auto next = copies.begin();
  while (next != copies.end() && next->group < current->committed_groups - pending_groups)
    land(*next++);
  copies.erase(copies.begin(), next);
}

}  // namespace emulator

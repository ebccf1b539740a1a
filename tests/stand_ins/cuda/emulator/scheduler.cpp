// Runs a grid one block at a time, with a fiber for each thread.
// Each warp and each lane runs as far ahead as it can: the worst case for a missing barrier.
#include <sys/mman.h>

#include <algorithm>

#include "block.h"

uint3 threadIdx, blockIdx;
dim3 blockDim, gridDim;

namespace emulator {
namespace {

using State = Thread::State;

constexpr size_t stack_bytes = 640 << 10;  // A GPU allows 512 KiB of local memory.
constexpr size_t stack_guard_bytes = 64 << 10;

Thread threads[max_block_threads];
int thread_count;
Fiber scheduler;

struct Votes {
  int arrived, in_favour;
} gathering, gathered;

int in_order(int position, int count) {
  return launch->reverse_order ? count - 1 - position : position;
}

void suspend(State state) {
  current->state = state;
  switch_fiber(&current->fiber, &scheduler);
}

void run_thread() {
  launch->kernel->call(launch->kernel->function, launch->arguments);
  suspend(State::exited);
}

char* stack_of(int thread) {
  static char* stacks[max_block_threads];
  if (!stacks[thread]) {
    void* mapping = mmap(nullptr, stack_guard_bytes + stack_bytes, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (mapping == MAP_FAILED) fail(CUDA_ERROR_OUT_OF_MEMORY, "no memory for a thread's stack");
    mprotect(mapping, stack_guard_bytes, PROT_NONE);
    stacks[thread] = static_cast<char*>(mapping) + stack_guard_bytes;
  }
  return stacks[thread];
}

void select(Thread& thread) {
  current = &thread;
  threadIdx = thread.index;
}

// Applies the operation at which `leader` waits, if every live lane that it names has arrived.
bool try_operation(Thread* warp, int lanes, Thread& leader) {
  Bits arrived = 0;
  for (int lane = 0; lane < lanes; lane++) {
    const Thread& other = warp[lane];
    if (other.state == State::at_warp_operation && other.operation == leader.operation &&
        other.mask == leader.mask)
      arrived |= Bits{1} << lane;
    else if (leader.mask >> lane & 1 && other.state != State::exited)
      return false;
  }
  select(leader);
  leader.operation(warp, arrived);
  for (int lane = 0; lane < lanes; lane++)
    if (arrived >> lane & 1) warp[lane].state = State::runnable;
  return true;
}

// Returns when each lane has exited or reached a barrier.
void run_warp(Thread* warp, int lanes) {
  for (;;) {
    for (int position = 0; position < lanes; position++) {
      Thread& thread = warp[in_order(position, lanes)];
      if (thread.state != State::runnable) continue;
      select(thread);
      switch_fiber(&scheduler, &thread.fiber);
    }
    bool released = false;
    Thread* stuck = nullptr;
    for (int lane = 0; lane < lanes; lane++) {
      if (warp[lane].state != State::at_warp_operation) continue;
      if (try_operation(warp, lanes, warp[lane])) released = true;
      else stuck = &warp[lane];
    }
    if (released) continue;
    if (!stuck) return;
    select(*stuck);
    fail(CUDA_ERROR_LAUNCH_FAILED, "divergent warp operation: not all lanes of mask %#llx reach it",
         stuck->mask);
  }
}

// Returns whether any thread was waiting. As on a GPU, threads that have exited are not awaited.
bool release_barrier() {
  const Thread* first = nullptr;
  for (Thread* thread = threads; thread < threads + thread_count; thread++) {
    if (thread->state != State::at_barrier) continue;
    if (!first) first = thread;
    if (thread->barrier_line != first->barrier_line) {
      select(*thread);
      fail(CUDA_ERROR_LAUNCH_FAILED, "divergent barrier: threads wait at lines %d and %d",
           first->barrier_line, thread->barrier_line);
    }
    thread->state = State::runnable;
  }
  gathered = gathering;
  gathering = {};
  return first;
}

void run_block() {
  poison_shared_memory();
  for (int i = 0; i < thread_count; i++) {
    threads[i].state = State::runnable;
    threads[i].committed_groups = 0;
    threads[i].copies.clear();
    // Staggered, or the tops of all the stacks would compete for the same cache lines.
    threads[i].fiber.prepare(stack_of(i), stack_bytes - i % 64 * 320, run_thread);
  }
  int warps = (thread_count + warp_lanes() - 1) / warp_lanes();
  do {
    for (int position = 0; position < warps; position++) {
      int first = in_order(position, warps) * warp_lanes();
      run_warp(threads + first, std::min(warp_lanes(), thread_count - first));
    }
  } while (release_barrier());
  check_no_shared_overrun();
}

uint3 unflatten(Bits position, dim3 size) {
  return {unsigned(position % size.x), unsigned(position / size.x % size.y),
          unsigned(position / size.x / size.y)};
}

}  // namespace

void run_grid() {
  gridDim = launch->grid;
  blockDim = launch->block;
  thread_count = blockDim.x * blockDim.y * blockDim.z;
  for (int i = 0; i < thread_count; i++) threads[i].index = unflatten(i, blockDim);
  gathering = {};
  map_shared_memory();
  Bits blocks = Bits{gridDim.x} * gridDim.y * gridDim.z;
  for (Bits position = 0; position < blocks; position++) {
    blockIdx = unflatten(launch->reverse_order ? blocks - 1 - position : position, gridDim);
    run_block();
  }
}

int lane() { return (current - threads) % warp_lanes(); }

void join_warp(Bits mask, WarpOperation operation, void* operands) {
  if (mask != active_lanes && !(mask >> lane() & 1))
    fail(CUDA_ERROR_LAUNCH_FAILED, "a lane runs a warp operation whose mask %#llx omits it", mask);
  current->mask = mask;
  current->operation = operation;
  current->operands = operands;
  suspend(State::at_warp_operation);
}

int sync_block(int line, bool predicate, Tally tally) {
  current->barrier_line = line;
  gathering.arrived++;
  gathering.in_favour += predicate;
  suspend(State::at_barrier);
  if (tally == Tally::all) return gathered.in_favour == gathered.arrived;
  return tally == Tally::any ? gathered.in_favour > 0 : gathered.in_favour;
}

// Fast, so that a kernel that spins for a million cycles reads the clock a hundred times.
long long cycles() {
  static long long now;
  return now += 10'000;
}

}  // namespace emulator

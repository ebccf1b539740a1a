// The device's work, and events. All streams feed one queue, which runs only when the host waits.
#include <chrono>
#include <cstdio>
#include <deque>
#include <memory>

#include "driver.h"

struct CUevent_st {
  struct Record {
    bool reached = false;
    double milliseconds = 0;
  };

  unsigned flags;
  std::shared_ptr<Record> latest;  // Shared with the queue, which may outlive the event.
};

namespace driver {
namespace {

// A host that polls is waiting too, and must not wait for ever.
constexpr int polls_before_running = 100;

std::deque<std::function<CUresult()>> queue;
double busy_milliseconds;  // The device's clock, which stands still while the queue does.
int polls;

void run_next() {
  using Clock = std::chrono::steady_clock;
  auto start = Clock::now();
  fault = queue.front()();
  busy_milliseconds += std::chrono::duration<double, std::milli>(Clock::now() - start).count();
  queue.pop_front();
  polls = 0;
}

CUresult poll() {
  return ++polls < polls_before_running ? CUDA_ERROR_NOT_READY : finish_queue();
}

bool is_pending(CUevent event) { return event->latest && !event->latest->reached; }

}  // namespace

void enqueue(const std::string& description, std::function<CUresult()> work) {
  if (FILE* trace = fopen(setting("TRACE").c_str(), "a")) {
    fprintf(trace, "%s\n", description.c_str());
    fclose(trace);
  }
  queue.push_back(std::move(work));
}

CUresult finish_queue() {
  while (!fault && !queue.empty()) run_next();
  return fault;
}

}  // namespace driver

CUresult cuStreamCreate(CUstream* stream, unsigned) {
  ENTER_CONTEXT();
  static uintptr_t last_handle = 16;  // Past the handles of the default streams.
  *stream = reinterpret_cast<CUstream>(++last_handle);
  return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream) { return driver::context_status(); }

CUresult cuStreamWaitEvent(CUstream, CUevent, unsigned) { return driver::context_status(); }

CUresult cuStreamSynchronize(CUstream) { return cuCtxSynchronize(); }

CUresult cuStreamQuery(CUstream) {
  ENTER_CONTEXT();
  return driver::queue.empty() ? CUDA_SUCCESS : driver::poll();
}

CUresult cuEventCreate(CUevent* event, unsigned flags) {
  ENTER_CONTEXT();
  *event = new CUevent_st{flags, nullptr};
  return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event) {
  ENTER_CONTEXT();
  delete event;
  return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream) {
  ENTER_CONTEXT();
  event->latest = std::make_shared<CUevent_st::Record>();
  driver::enqueue("event", [record = event->latest] {
    *record = {true, driver::busy_milliseconds};
    return CUDA_SUCCESS;
  });
  return CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent event) {
  ENTER_CONTEXT();
  return driver::is_pending(event) ? driver::poll() : CUDA_SUCCESS;
}

CUresult cuEventSynchronize(CUevent event) {
  ENTER_CONTEXT();
  while (!driver::fault && driver::is_pending(event)) driver::run_next();
  return driver::fault;
}

CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
  ENTER_CONTEXT();
  for (CUevent event : {start, end}) {
    if (!event->latest || event->flags & CU_EVENT_DISABLE_TIMING) return CUDA_ERROR_INVALID_HANDLE;
    if (driver::is_pending(event)) return CUDA_ERROR_NOT_READY;
  }
  *milliseconds = end->latest->milliseconds - start->latest->milliseconds;
  return CUDA_SUCCESS;
}

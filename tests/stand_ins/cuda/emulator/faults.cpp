// Turns what goes wrong in a kernel into the error that a GPU would give, instead of a crash.
#include <csetjmp>
#include <csignal>
#include <cstdarg>
#include <cstdio>

#include "block.h"

namespace emulator {
namespace {

sigjmp_buf launch_exit;
thread_local bool in_kernel;

void on_signal(int number, siginfo_t* info, void*) {
  if (!in_kernel) {
    signal(number, SIG_DFL);  // Another thread's crash, which happens again on return.
    return;
  }
  if (number == SIGFPE) fail(CUDA_ERROR_LAUNCH_FAILED, "integer division by zero");
  if (number == SIGILL) fail(CUDA_ERROR_ILLEGAL_INSTRUCTION, "illegal instruction");
  fail(CUDA_ERROR_ILLEGAL_ADDRESS, "illegal address %p", info->si_addr);
}

// Only for the length of a launch, so that the host program's own crashes stay crashes.
class SignalHandlers {
 public:
  SignalHandlers() {
    static char memory[256 << 10];  // The fault may be a fiber's stack overflowing.
    stack_t stack{memory, 0, sizeof memory};
    sigaltstack(&stack, &previous_stack);
    struct sigaction action {};
    action.sa_sigaction = on_signal;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK;
    for (int i = 0; i < count; i++) sigaction(numbers[i], &action, &previous[i]);
    in_kernel = true;
  }

  ~SignalHandlers() {
    in_kernel = false;
    for (int i = 0; i < count; i++) sigaction(numbers[i], &previous[i], nullptr);
    sigaltstack(&previous_stack, nullptr);
  }

 private:
  static constexpr int count = 4;
  static constexpr int numbers[count] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL};
  struct sigaction previous[count];
  stack_t previous_stack;
};

// How g++ begins the data that it passes to a sanitizer's handler.
struct SourceLocation {
  const char* file;
  unsigned line, column;
};

}  // namespace

CUresult run(const Launch& next) {
  launch = &next;
  SignalHandlers handlers;
  if (int error = sigsetjmp(launch_exit, true)) return CUresult(error);
  run_grid();
  fflush(stdout);
  return CUDA_SUCCESS;
}

void fail(CUresult error, const char* format, ...) {
  char reason[512];
  va_list values;
  va_start(values, format);
  vsnprintf(reason, sizeof reason, format, values);
  va_end(values);
  fprintf(stderr, "CUDA emulator: %s, in kernel %s, block (%u, %u, %u), thread (%u, %u, %u)\n",
          reason, launch->kernel->name, blockIdx.x, blockIdx.y, blockIdx.z, threadIdx.x,
          threadIdx.y, threadIdx.z);
  siglongjmp(launch_exit, error);
}

void trap(const char* reason) { fail(CUDA_ERROR_LAUNCH_FAILED, "%s", reason); }

}  // namespace emulator

extern "C" void __ubsan_handle_type_mismatch_v1(const void* data, void* address) {
  auto at = static_cast<const emulator::SourceLocation*>(data);
  emulator::fail(CUDA_ERROR_MISALIGNED_ADDRESS, "misaligned address %p at %s:%u", address,
                 at->file, at->line);
}

extern "C" void __ubsan_handle_out_of_bounds(const void* data, void* /*index*/) {
  auto at = static_cast<const emulator::SourceLocation*>(data);
  emulator::fail(CUDA_ERROR_ILLEGAL_ADDRESS, "array index out of bounds at %s:%u", at->file,
                 at->line);
}

// A stack that can be left and resumed.
#pragma once

#include <ucontext.h>

#include <cstddef>

namespace emulator {

#if defined(__x86_64__) && !defined(EMULATOR_UCONTEXT)

// swapcontext makes a system call at each switch, which would be most of a reduction's time.
struct Fiber {
  void** stack_pointer;

  void prepare(char* stack, size_t size, void (*entry)()) {
    constexpr int saved_registers = 6;
    void** return_address = reinterpret_cast<void**>(stack + size) - 2;
    *return_address = reinterpret_cast<void*>(entry);
    stack_pointer = return_address - saved_registers;
  }
};

// Ends in a jump, since the processor would mispredict a return on another stack.
[[gnu::naked, gnu::noipa]] static void switch_fiber(Fiber* /*from*/, Fiber* /*to*/) {
  asm("push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15;"
      "mov %rsp, (%rdi); mov (%rsi), %rsp;"
      "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp;"
      "pop %rax; jmp *%rax");
}

#else

struct Fiber {
  ucontext_t context;

  void prepare(char* stack, size_t size, void (*entry)()) {
    getcontext(&context);
    context.uc_stack.ss_sp = stack;
    context.uc_stack.ss_size = size;
    makecontext(&context, entry, 0);
  }
};

static void switch_fiber(Fiber* from, Fiber* to) { swapcontext(&from->context, &to->context); }

#endif

}  // namespace emulator

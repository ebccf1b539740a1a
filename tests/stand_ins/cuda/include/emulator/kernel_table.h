// What the text that twin.py adds to a kernel's source refers to.
#pragma once

namespace emulator {

// Converts to the pointer that replaces an `extern __shared__` array, whatever its type.
struct DynamicShared {
  template <class T>
  operator T*() const {
    return static_cast<T*>(dynamic_shared());
  }
};

template <class... Types>
struct Signature {
  // One entry more, since an array cannot be empty.
  static constexpr Parameter parameters[] = {{sizeof(Types), alignof(Types)}..., {}};

  template <int... Index>
  static void call(void (*function)(), void* const* arguments) {
    reinterpret_cast<void (*)(Types...)>(function)(*static_cast<Types*>(arguments[Index])...);
  }
};

template <class... Types>
Kernel describe(const char* name, void (*function)(Types...), Resources resources) {
  return {name,
          reinterpret_cast<void (*)()>(function),
          Signature<Types...>::template call<__integer_pack(int(sizeof...(Types)))...>,
          Signature<Types...>::parameters,
          sizeof...(Types),
          resources};
}

}  // namespace emulator

// The loader allocates a thread-local block, here the static shared memory, at its first use.
extern "C" void emulator_allocate_shared() {
  static thread_local volatile char anchor;
  anchor = 0;
}

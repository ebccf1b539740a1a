// What the parts of the stand-in driver share.
#pragma once

#include <cuda.h>

#include <cstdlib>
#include <functional>
#include <mutex>
#include <string>
#include <vector>

#include "../emulator/emulator.h"

#define RETURN_IF_ERROR(call) \
  if (CUresult error = (call)) return error

// Opens each call that needs a context. After a fault, all of them fail, as on a GPU.
#define ENTER_CONTEXT()                      \
  std::lock_guard lock(driver::mutex);       \
  RETURN_IF_ERROR(driver::context_status()); \
  RETURN_IF_ERROR(driver::injected_call(__func__))

namespace driver {

constexpr size_t memory_bytes = size_t{8} << 30;
constexpr int default_shared_bytes = 48 * 1024;
constexpr int block_registers = 65536;
constexpr dim3 max_block{1024, 1024, 64}, max_grid{2147483647, 65535, 65535};

inline std::recursive_mutex mutex;
inline CUresult fault = CUDA_SUCCESS;

// The value of TILETUNE_EMULATOR_<name>, or "".
inline std::string setting(const std::string& name) {
  const char* value = getenv(("TILETUNE_EMULATOR_" + name).c_str());
  return value ? value : "";
}

const char* error_name(CUresult error);  // build.py generates this from cuda.h.

// injection.cpp
std::vector<std::string> split(const std::string& text, char separator);
CUresult injected_error(const std::string& call);
CUresult claim_device(CUdevice device);

// `symbol` is a call's name, which may end in a version such as _v2.
inline CUresult injected_call(const std::string& symbol) {
  return injected_error(symbol.substr(0, symbol.find('_')));
}

// devices.cpp
constexpr int multiprocessors = 4, multiprocessor_threads = 2048;
std::string device_setting(const std::string& name, CUdevice device, const std::string& usual);
CUresult find_devices();
CUresult check_device(CUdevice device);

// hip.cpp. The devices are then AMD's, and CUDA finds none.
inline bool is_amd() { return !setting("GFX").empty(); }
constexpr int lds_bytes = 64 * 1024;
bool is_for_current_gfx(const void* code_object, size_t size);

// contexts.cpp
CUresult context_status();

// queue.cpp
void enqueue(const std::string& description, std::function<CUresult()> work);
CUresult finish_queue();

// memory.cpp
void add_variable(emulator::Span variable);
void remove_variable(emulator::Span variable);
bool is_mapped(const void* address, size_t bytes);
CUresult check_no_overrun(const char* kernel);

// functions.cpp
CUresult check_geometry(CUfunction function, dim3 grid, dim3 block, size_t shared_bytes);

// foreign.cpp
bool takes_foreign_cubins();
CUmodule load_foreign_cubin();

// twins.cpp. The path stays empty for a foreign cubin.
CUresult find_twin(const void* cubin, std::string* path);

}  // namespace driver

struct CUfunc_st {
  CUmodule module;
  const emulator::Kernel* kernel;
  int max_dynamic_shared_bytes;

  int max_threads() const;
};

struct CUmod_st {
  void* twin;  // Null for a foreign cubin, whose one kernel has the name that is asked for.
  std::vector<CUfunc_st> functions;
  std::vector<emulator::Span> variables;
  std::string foreign_name;

  emulator::Span static_shared() const;
};

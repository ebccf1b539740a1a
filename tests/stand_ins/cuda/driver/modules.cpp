// Modules: a loaded twin, its kernels and its variables.
#include <dlfcn.h>
#include <link.h>

#include <cstdio>

#include "driver.h"

// The calling thread's copy of the twin's thread-local block; see twin.py.
emulator::Span CUmod_st::static_shared() const {
  struct Search {
    size_t module_id;
    emulator::Span block;
  } search{};
  dlinfo(twin, RTLD_DI_TLS_MODID, &search.module_id);
  if (!search.module_id) return {};
  reinterpret_cast<void (*)()>(dlsym(twin, "emulator_allocate_shared"))();
  auto visit = [](dl_phdr_info* library, size_t, void* data) {
    auto search = static_cast<Search*>(data);
    if (library->dlpi_tls_modid != search->module_id) return 0;
    for (int i = 0; i < library->dlpi_phnum; i++)
      if (library->dlpi_phdr[i].p_type == PT_TLS)
        search->block = {static_cast<char*>(library->dlpi_tls_data), library->dlpi_phdr[i].p_memsz};
    return 1;
  };
  dl_iterate_phdr(visit, &search);
  return search.block;
}

CUresult cuModuleLoadData(CUmodule* module, const void* cubin) {
  ENTER_CONTEXT();
  std::string path;
  RETURN_IF_ERROR(driver::find_twin(cubin, &path));
  if (path.empty()) {
    *module = driver::load_foreign_cubin();
    return CUDA_SUCCESS;
  }
  void* twin = dlopen(path.c_str(), RTLD_NOW);
  if (!twin) {
    fprintf(stderr, "CUDA emulator: %s\n", dlerror());
    return CUDA_ERROR_INVALID_IMAGE;
  }
  *module = new CUmod_st{twin, {}, {}, {}};
  auto kernel = static_cast<const emulator::Kernel*>(dlsym(twin, "emulator_kernels"));
  for (; kernel->name; kernel++) {
    int most = driver::is_amd() ? driver::lds_bytes : driver::default_shared_bytes;
    int dynamic_bytes = most - kernel->resources.static_shared_bytes;
    (*module)->functions.push_back({*module, kernel, dynamic_bytes});
  }
  return CUDA_SUCCESS;
}

CUresult cuModuleLoadDataEx(CUmodule* module, const void* cubin, unsigned count,
                            CUjit_option* options, void** values) {
  for (unsigned i = 0; i < count; i++)
    if (options[i] == CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES ||
        options[i] == CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES)
      values[i] = nullptr;  // Both logs are empty.
  return cuModuleLoadData(module, cubin);
}

CUresult cuModuleUnload(CUmodule module) {
  ENTER_CONTEXT();
  RETURN_IF_ERROR(driver::finish_queue());
  for (emulator::Span variable : module->variables) driver::remove_variable(variable);
  if (module->twin) dlclose(module->twin);
  delete module;
  return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  ENTER_CONTEXT();
  for (CUfunc_st& candidate : module->functions) {
    if (!module->twin) module->foreign_name = name;
    else if (strcmp(candidate.kernel->name, name)) continue;
    *function = &candidate;
    return CUDA_SUCCESS;
  }
  return CUDA_ERROR_NOT_FOUND;
}

CUresult cuModuleGetGlobal(CUdeviceptr* address, size_t* bytes, CUmodule module, const char* name) {
  ENTER_CONTEXT();
  void* start = dlsym(module->twin, name);
  Dl_info owner, twin;
  void* entry;
  if (!start || !dladdr1(start, &owner, &entry, RTLD_DL_SYMENT)) return CUDA_ERROR_NOT_FOUND;
  // dlsym also finds functions, and the symbols of the libraries that the twin uses.
  auto symbol = static_cast<const Elf64_Sym*>(entry);
  dladdr(dlsym(module->twin, "emulator_kernels"), &twin);
  if (owner.dli_fbase != twin.dli_fbase || ELF64_ST_TYPE(symbol->st_info) != STT_OBJECT)
    return CUDA_ERROR_NOT_FOUND;
  module->variables.push_back({static_cast<char*>(start), symbol->st_size});
  driver::add_variable(module->variables.back());
  if (address) *address = reinterpret_cast<CUdeviceptr>(start);
  if (bytes) *bytes = symbol->st_size;
  return CUDA_SUCCESS;
}

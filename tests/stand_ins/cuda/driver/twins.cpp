// Finds the twin of a cubin, and has it built if this is the first time.
#include <elf.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>

#include "driver.h"

namespace driver {
namespace {

// zlib's CRC-32, which the recorder uses.
class Checksum {
 public:
  void add(unsigned char byte) {
    state ^= byte;
    for (int bit = 0; bit < 8; bit++) state = state >> 1 ^ (state & 1 ? 0xedb88320 : 0);
  }
  std::string text() const { return std::to_string(~state); }

 private:
  uint32_t state = ~0u;
};

bool run_to_success(std::vector<const char*> command) {
  command.push_back(nullptr);
  pid_t child;
  char** arguments = const_cast<char**>(command.data());
  if (posix_spawn(&child, command[0], nullptr, nullptr, arguments, environ)) return false;
  int status = -1;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
  return status == 0;
}

}  // namespace

CUresult find_twin(const void* cubin, std::string* path) {
  if (strncmp(static_cast<const char*>(cubin), ELFMAG, SELFMAG)) return CUDA_ERROR_INVALID_IMAGE;
  Elf64_Ehdr header;
  memcpy(&header, cubin, sizeof header);
  // The field moved with version 8 of the format, which CUDA 13 writes.
  int architecture = header.e_flags >> (header.e_ident[EI_ABIVERSION] >= 8 ? 8 : 0) & 0xff;
  CUdevice device;
  int major, minor;
  RETURN_IF_ERROR(cuCtxGetDevice(&device));
  RETURN_IF_ERROR(cuDeviceComputeCapability(&major, &minor, device));
  bool fits = is_amd() ? is_for_current_gfx(cubin, header.e_shoff)
                       : architecture == 10 * major + minor;
  if (!fits) return CUDA_ERROR_NO_BINARY_FOR_GPU;

  Checksum code, inputs;
  for (size_t i = 0; i < header.e_shoff; i++) code.add(static_cast<const char*>(cubin)[i]);
  std::string home = setting("HOME"), key = std::to_string(header.e_shoff) + "-" + code.text();
  std::string record = home + "/../programs/" + key + ".json";
  FILE* file = fopen(record.c_str(), "r");
  if (!file) {
    if (takes_foreign_cubins()) return CUDA_SUCCESS;
    fprintf(stderr, "CUDA emulator: this binary was not built under the stand-in\n");
    return CUDA_ERROR_INVALID_IMAGE;
  }
  // Two sources can give one cubin, and the twin must be that of the latest.
  for (int byte; (byte = getc(file)) != EOF;) inputs.add(byte);
  fclose(file);

  *path = home + "/twins/" + key + "-" + inputs.text();
  if (access(path->c_str(), R_OK) == 0) return CUDA_SUCCESS;
  std::string builder = home + "/build-twin";
  bool built = run_to_success({builder.c_str(), home.c_str(), record.c_str(), path->c_str()});
  return built ? CUDA_SUCCESS : CUDA_ERROR_INVALID_IMAGE;
}

}  // namespace driver

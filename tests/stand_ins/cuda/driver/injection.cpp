// The faults of a machine, which a test asks for through the environment. See README.md.
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <climits>
#include <cstdio>
#include <map>
#include <sstream>

#include "driver.h"

namespace driver {
namespace {

CUresult error_named(const std::string& name) {
  for (int code = 0; code <= CUDA_ERROR_UNKNOWN; code++) {
    const char* known = error_name(CUresult(code));
    if (known && known == "CUDA_ERROR_" + name) return CUresult(code);
  }
  fprintf(stderr, "CUDA emulator: there is no CUDA_ERROR_%s\n", name.c_str());
  abort();
}

// Counts one more call, from 1. A file gains a byte for each, so that processes can share a count.
long count_call(const std::string& call) {
  static std::map<std::string, long> counts;
  std::string folder = setting("COUNTS");
  if (folder.empty()) return ++counts[call];
  int file = open((folder + "/" + call).c_str(), O_WRONLY | O_CREAT | O_APPEND, 0644);
  if (write(file, ".", 1) != 1) {
    perror("CUDA emulator: TILETUNE_EMULATOR_COUNTS");
    abort();
  }
  long count = lseek(file, 0, SEEK_CUR);
  close(file);
  return count;
}

// `range` is "N", "N-M", "N-" or "", which is every call.
bool in_range(long number, const std::string& range) {
  long first = 1, last = LONG_MAX;
  sscanf(range.c_str(), "%ld-%ld", &first, &last);
  bool is_single = !range.empty() && range.find('-') == std::string::npos;
  return number >= first && number <= (is_single ? first : last);
}

}  // namespace

std::vector<std::string> split(const std::string& text, char separator) {
  std::vector<std::string> parts;
  std::istringstream stream(text);
  for (std::string part; getline(stream, part, separator);) parts.push_back(part);
  return parts;
}

CUresult injected_error(const std::string& call) {
  long number = 0;
  for (const std::string& rule : split(setting("FAIL"), ',')) {
    std::vector<std::string> fields = split(rule, ':');
    fields.resize(3);
    if (fields[0] != call) continue;
    if (!number) number = count_call(call);
    if (in_range(number, fields[2])) return error_named(fields[1]);
  }
  return CUDA_SUCCESS;
}

CUresult claim_device(CUdevice device) {
  static std::map<CUdevice, int> held;
  std::string prefix = setting("EXCLUSIVE");
  if (prefix.empty() || held.count(device)) return CUDA_SUCCESS;
  int file = open((prefix + std::to_string(device)).c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0644);
  if (flock(file, LOCK_EX | LOCK_NB)) {
    close(file);
    return CUDA_ERROR_DEVICE_UNAVAILABLE;
  }
  held[device] = file;
  return CUDA_SUCCESS;
}

}  // namespace driver

// An OpenCL layer that makes PoCL's CPU pass for a GPU, with a shared machine's faults.
// See README.md. The few types and numbers that it needs are from cl.h, cl_ext.h and cl_icd.h.

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <map>
#include <sstream>
#include <string>
#include <vector>

namespace {

using Handle = void*;
using std::string;

// Places in the ICD dispatch table.
enum Call {
  kGetDeviceInfo = 3,
  kCreateContext = 4,
  kCreateBuffer = 14,
  kGetKernelInfo = 39,
  kWaitForEvents = 41,
  kEnqueueWriteBuffer = 49,
  kEnqueueCopyBuffer = 50,
  kEnqueueNDRangeKernel = 59,
  kSetUserEventStatus = 85,
  kCompileProgram = 98,
};
constexpr int kInvalidDevice = -33;

void* const* driver;
std::vector<void*> table;

template <class Result = int, class... Arguments>
Result forward(Call call, Arguments... arguments) {
  return reinterpret_cast<Result (*)(Arguments...)>(driver[call])(arguments...);
}

string setting(const string& name) {
  const char* value = getenv(("TILETUNE_LAYER_" + name).c_str());
  return value ? value : "";
}

void trace(const string& line) {
  if (setting("TRACE").empty()) return;
  std::ofstream(setting("TRACE"), std::ios::app) << getpid() << " " << line << "\n";
}

// Traces a call, and returns the error that FAIL asks of it, or 0.
int called(const string& name, const string& detail = "") {
  static std::map<string, int> counts;
  trace(detail.empty() ? name : name + " " + detail);
  string failing;
  int error = 0, first = 1;
  std::istringstream(setting("FAIL")) >> failing >> error >> first;
  return name == failing && ++counts[name] >= first ? error : 0;
}

int answer(const void* data, size_t bytes, void* value, size_t* size) {
  if (value) memcpy(value, data, bytes);
  if (size) *size = bytes;
  return 0;
}

int get_device_info(Handle device, unsigned parameter, size_t room, void* value, size_t* size) {
  const auto text = [&](const string& s) { return answer(s.c_str(), s.size() + 1, value, size); };
  const auto words = [&](std::vector<uint32_t> all) {
    return answer(all.data(), 4 * all.size(), value, size);
  };
  switch (parameter) {
    case 0x1000: return words({4, 0});  // TYPE is GPU.
    case 0x101E: return words({16384, 0});  // GLOBAL_MEM_CACHE_SIZE is the first level's.
    case 0x102B: return text(setting("NAME").empty() ? "stand-in on a CPU" : setting("NAME"));
    case 0x1030: return text(setting("EXTENSIONS"));
    case 0x106A: return answer("0123456789abcdef", 16, value, size);  // UUID_KHR
    case 0x410F: return words({1, 0xC3, 2, 1});  // PCI_BUS_INFO_KHR
    case 0x4000: return words({12});  // COMPUTE_CAPABILITY_MAJOR_NV
    case 0x4001: return words({0});
    case 0x4008: return words({0xC3});  // PCI_BUS_ID_NV
    case 0x4009: return words({2 << 3 | 1});  // PCI_SLOT_ID_NV
    case 0x400A: return words({1});  // PCI_DOMAIN_ID_NV
    case 0x4037: return words({1, 0, 0, 0, 0, 0x0102C300});  // TOPOLOGY_AMD
    case 0x4039: return words({3 << 20, 0, 1 << 20, 0});  // GLOBAL_FREE_MEMORY_AMD, in KiB
    case 0x4043: return words({64});  // WAVEFRONT_WIDTH_AMD
    default: return forward(kGetDeviceInfo, device, parameter, room, value, size);
  }
}

// The lock stays with the process until it ends.
bool holds_device() {
  if (setting("EXCLUSIVE").empty()) return true;
  static const int file = open(setting("EXCLUSIVE").c_str(), O_CREAT | O_RDWR | O_CLOEXEC, 0600);
  return flock(file, LOCK_EX | LOCK_NB) == 0;
}

Handle create_context(Handle properties, unsigned count, Handle devices, Handle notify, Handle data,
                      int* error) {
  if ((*error = holds_device() ? called("clCreateContext") : kInvalidDevice)) return nullptr;
  usleep(1000 * atoi(setting("CONTEXT_MS").c_str()));
  trace("context made");
  return forward<Handle>(kCreateContext, properties, count, devices, notify, data, error);
}

Handle create_buffer(Handle context, uint64_t flags, size_t bytes, Handle host, int* error) {
  if ((*error = called("clCreateBuffer", std::to_string(bytes)))) return nullptr;
  return forward<Handle>(kCreateBuffer, context, flags, bytes, host, error);
}

int enqueue_kernel(Handle queue, Handle kernel, unsigned rank, Handle offset, const size_t* global,
                   Handle local, unsigned count, Handle waits, Handle event) {
  char name[256] = "";
  forward(kGetKernelInfo, kernel, 0x1190u, sizeof name, name, nullptr);
  if (const int error = called(name, std::to_string(global[0]))) return error;
  return forward(kEnqueueNDRangeKernel, queue, kernel, rank, offset, global, local, count, waits,
                 event);
}

// For calls whose arguments are only passed on. There are at most nine, and each fits a word.
template <Call call, const char* name, class... Arguments>
int may_fail(Arguments... arguments) {
  const int error = called(name);
  return error ? error : forward(call, arguments...);
}

template <class Function>
void replace(Call call, Function function) {
  table[call] = reinterpret_cast<void*>(function);
}

template <Call call, const char* name>
void watch() {
  using W = intptr_t;
  replace<int (*)(W, W, W, W, W, W, W, W, W)>(call, may_fail<call, name>);
}

constexpr char kWait[] = "clWaitForEvents", kWrite[] = "clEnqueueWriteBuffer",
               kCopy[] = "clEnqueueCopyBuffer", kRelease[] = "clSetUserEventStatus",
               kCompile[] = "clCompileProgram";

}  // namespace

extern "C" int clGetLayerInfo(unsigned parameter, size_t, void* value, size_t* size) {
  const unsigned api_version = 100;
  return parameter == 0x4240 ? answer(&api_version, sizeof api_version, value, size) : -30;
}

extern "C" int clInitLayer(unsigned count, void* const* target, unsigned* our_count, void*** ours) {
  driver = target;
  table.assign(target, target + count);
  replace(kGetDeviceInfo, get_device_info);
  replace(kCreateContext, create_context);
  replace(kCreateBuffer, create_buffer);
  replace(kEnqueueNDRangeKernel, enqueue_kernel);
  watch<kWaitForEvents, kWait>();
  watch<kEnqueueWriteBuffer, kWrite>();
  watch<kEnqueueCopyBuffer, kCopy>();
  watch<kSetUserEventStatus, kRelease>();
  watch<kCompileProgram, kCompile>();
  *our_count = count;
  *ours = table.data();
  return 0;
}

// Newer loaders ask for these two instead.
extern "C" int clInitLayerWithProperties(unsigned count, void* const* target, unsigned* our_count,
                                         void*** ours, Handle) {
  return clInitLayer(count, target, our_count, ours);
}

extern "C" int clDeinitLayer() { return 0; }

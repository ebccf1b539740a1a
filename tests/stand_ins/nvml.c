// Plays libnvidia-ml.so.1 for one GPU with one MIG slice. Each call reads its answer from a variable.

#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { SUCCESS = 0, NOT_SUPPORTED = 3, NOT_FOUND = 6, INSUFFICIENT_SIZE = 7 };
typedef struct {
  unsigned pid;
  unsigned long long used_bytes;
  unsigned gpu_instance, compute_instance;
} Process;

static char gpu, slice;

static int answer(void *device, const char *variable, unsigned *value) {
  const char *text = getenv(variable);
  if (device != &gpu || !text) return NOT_SUPPORTED;
  *value = strtoul(text, NULL, 0);
  return SUCCESS;
}

int nvmlInitWithFlags(unsigned flags) { return SUCCESS; }

int nvmlDeviceGetHandleByUUID(const char *uuid, void **device) {
  const char *known = getenv("NVML_UUID");
  if (known && strcmp(uuid, known)) return NOT_FOUND;
  *device = strncmp(uuid, "MIG-", 4) ? &gpu : &slice;
  return SUCCESS;
}

int nvmlDeviceGetDeviceHandleFromMigDeviceHandle(void *part, void **device) {
  *device = &gpu;
  return part == &slice ? SUCCESS : NOT_SUPPORTED;
}

int nvmlDeviceGetClockInfo(void *device, int clock, unsigned *mhz) {
  return answer(device, clock == 1 ? "NVML_SM_CLOCK" : "NVML_MEMORY_CLOCK", mhz);
}

int nvmlDeviceGetMaxClockInfo(void *device, int clock, unsigned *mhz) {
  return answer(device, "NVML_MAX_CLOCK", mhz);
}

int nvmlDeviceGetTemperature(void *device, int sensor, unsigned *degrees) {
  return answer(device, "NVML_TEMPERATURE", degrees);
}

int nvmlDeviceGetCurrentClocksThrottleReasons(void *device, unsigned long long *reasons) {
  unsigned bits = 0;
  const int status = answer(device, "NVML_THROTTLING", &bits);
  *reasons = bits;
  return status;
}

// A steady draw of NVML_WATTS, in a counter that moves every NVML_TICK_MS. At 0 W it is stuck.
int nvmlDeviceGetTotalEnergyConsumption(void *device, unsigned long long *millijoules) {
  unsigned watts, tick_ms = 100;
  const int status = answer(device, "NVML_WATTS", &watts);
  if (status) return status;
  answer(device, "NVML_TICK_MS", &tick_ms);
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  const unsigned long long ms = now.tv_sec * 1000ull + now.tv_nsec / 1000000;
  *millijoules = ms / tick_ms * tick_ms * watts;
  return SUCCESS;
}

// The ids lie above any that Linux gives out, as a container's view of the host's would.
int nvmlDeviceGetComputeRunningProcesses_v3(void *device, unsigned *count, Process *processes) {
  const unsigned room = *count;
  const int status = answer(&gpu, "NVML_PROCESSES", count);
  if (status) return status;
  if (room < *count) return INSUFFICIENT_SIZE;
  for (unsigned i = 0; i < *count; i++) processes[i] = (Process){(1u << 23) + i, 1 << 20, 0, 0};
  return SUCCESS;
}

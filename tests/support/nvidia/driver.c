// Stands in for both libcuda.so.1 and libnvidia-ml.so.1. A test steers it through the variables.
//
// NVML counts three GPUs, and the third is split by MIG. CUDA sees those in `visible`, in that
// order, as under CUDA_VISIBLE_DEVICES. Every byte of GPU n's UUID is n.

#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { SPLIT = 2, INSTANCE = 3, NOT_SUPPORTED = 3, NOT_FOUND = 6 };

volatile int visible[2] = {1, 0};
volatile int reasons, busy = 90, has_ecc = 1, init_failure, failure, hangs, calls;

int cuDeviceGet(int *device, int ordinal) {
  *device = ordinal;
  return ordinal > 1;
}

int cuDeviceGetUuid_v2(char *uuid, int device) {
  memset(uuid, visible[device], 16);
  return 0;
}

static int enter(void) {
  calls++;
  while (hangs) usleep(10000);
  return failure;
}

int nvmlInitWithFlags(unsigned flags) { return enter() ?: init_failure; }

// A handle is its GPU's number plus one, so that none is null.
int nvmlDeviceGetHandleByUUID(const char *uuid, long *handle) {
  int number = uuid[5] - '0';
  *handle = number + 1;
  return enter() ?: strncmp(uuid, number == INSTANCE ? "MIG-" : "GPU-", 4) ? NOT_FOUND : 0;
}

int nvmlDeviceGetDeviceHandleFromMigDeviceHandle(long handle, long *board) {
  *board = SPLIT + 1;
  return enter();
}

int nvmlDeviceGetName(long handle, char *name, unsigned size) {
  snprintf(name, size, "Card %ld", handle - 1);
  return enter();
}

int nvmlDeviceGetUtilizationRates(long handle, unsigned *rates) {
  rates[0] = busy;
  return enter() ?: handle > SPLIT ? NOT_SUPPORTED : 0;
}

static int of_a_board(long handle) { return enter() ?: handle > INSTANCE ? NOT_SUPPORTED : 0; }

int nvmlDeviceGetTemperature(long handle, int sensor, unsigned *degrees) {
  *degrees = 60 + handle - 1;
  return of_a_board(handle);
}

int nvmlDeviceGetClockInfo(long handle, int clock, unsigned *rate) {
  *rate = 1400 + handle - 1;
  return of_a_board(handle);
}

int nvmlDeviceGetTotalEccErrors(long handle, int kind, int counter, unsigned long long *count) {
  *count = kind == 1 && counter == 0 ? handle - 1 : 99; // uncorrected, since the driver's start
  return of_a_board(handle) ?: has_ecc ? 0 : NOT_SUPPORTED;
}

// As in an older driver, the call's newer name is missing.
int nvmlDeviceGetCurrentClocksThrottleReasons(long handle, unsigned long long *bits) {
  *bits = reasons;
  return of_a_board(handle);
}

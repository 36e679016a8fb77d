// Hides what Linux, macOS and Windows do differently, as host/system.py does for Python.
//
// The functions are static, since kernels include this once for each instruction set.
#pragma once

#include <stdint.h>

#ifdef _WIN32
extern "C" __declspec(dllimport) int rand_s(unsigned*);
#else
#include <pthread.h>
#include <sys/random.h>
#include <unistd.h>
#endif

#ifdef __APPLE__
#include <sys/sysctl.h>
#endif

namespace nncli {

#ifdef _WIN32
static inline int after_fork(void (*)()) { return 0; }

static inline bool draw_entropy(uint64_t* bits) {
  unsigned low, high;
  if (rand_s(&low) || rand_s(&high)) return false;
  *bits = uint64_t(high) << 32 | low;
  return true;
}
#else
static inline int after_fork(void (*renew)()) { return pthread_atfork(nullptr, nullptr, renew); }

static inline bool draw_entropy(uint64_t* bits) { return !getentropy(bits, sizeof *bits); }
#endif

#ifdef __APPLE__
static inline bool has_feature(const char* name) {
  int present = 0;
  size_t size = sizeof present;
  return sysctlbyname(name, &present, &size, nullptr, 0) == 0 && present;
}
#endif

}  // namespace nncli

// Runs a plan's steps on a pool of threads.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <memory>

#include "../kernels/step.h"

namespace nncli {

struct Step {
  Kernel kernel;
  const void* args;
  int64_t tiles;
  int64_t target;  // the index of the step that it may jump to
};

struct Tally {
  double seconds;
  int64_t calls;
};

// One caller's memory. Thread i's scratch starts i * scratch_bytes after the first.
struct Workspace {
  char* const* slots;
  char* scratch;
  int64_t scratch_bytes;
};

// Lets the caller stop a long run. It is asked between tiles, a few times a second.
struct Interrupt {
  int (*poll)() = nullptr;  // not 0 to stop
  bool raised = false;
  std::chrono::steady_clock::time_point due{};
};

struct Outcome {
  int64_t iterations_left;
  int64_t failed;  // the step that failed or was interrupted, or -1
  int64_t number;  // that it reported
};

class Pool {
 public:
  explicit Pool(int threads);
  ~Pool();

  // `tallies` may be null, or has one for each step. A caller that finds the threads busy does its
  // steps alone.
  void run(const Step* steps, int64_t count, const Workspace&, Tally* tallies, Interrupt&,
           Outcome&);

 private:
  class Workers;
  Workers* acquire_workers();

  const int threads_;
  // While a caller has the workers, 1 + the forks so far: a caller that a fork left behind holds
  // nothing.
  std::atomic<int> acquired_{0};
  std::unique_ptr<Workers> workers_;  // started by the first step that has several tiles
};

}  // namespace nncli

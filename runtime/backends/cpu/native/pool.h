// Declares the native loop, which runs a plan's steps in order on a pool of threads.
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
  int64_t target;  // The step may jump to the one with this index.
};

struct Tally {
  double seconds;
  int64_t calls;
};

// A workspace is one caller's memory. Thread i's scratch starts i * scratch_bytes after the first.
struct Workspace {
  char* const* slots;
  char* scratch;
  int64_t scratch_bytes;
};

// This lets the caller stop a long run. It is polled between tiles, a few times a second.
struct Interrupt {
  int (*poll)() = nullptr;  // A result other than 0 stops the run.
  bool raised = false;
  std::chrono::steady_clock::time_point due{};
};

struct Outcome {
  int64_t iterations_left;
  int64_t failed;  // This is the step that failed or was interrupted, or -1.
  int64_t number;  // That step reported this.
};

class ThreadPool {
 public:
  explicit ThreadPool(int threads);
  ~ThreadPool();

  // Runs the steps. `tallies` is null, or has an entry for each step. A caller that finds the
  // threads busy runs its steps alone.
  void run(const Step* steps, int64_t count, const Workspace&, Tally* tallies, Interrupt&,
           Outcome&);

 private:
  class Workers;
  Workers* acquire_workers();

  const int threads_;
  // While a caller has the workers, this is 1 + the number of forks so far. So a caller that a fork
  // left behind holds nothing in the child.
  std::atomic<int> acquired_{0};
  std::unique_ptr<Workers> workers_;  // The first step that has several tiles starts them.
};

}  // namespace nncli

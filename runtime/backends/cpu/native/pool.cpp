// Runs a plan's steps on a work-stealing pool of threads.
//
// Each thread is assigned an even run of a step's tiles, so it keeps the same rows in its cache
// from layer to layer. A thread that runs out steals from the others. The caller therefore waits
// only for tiles that were begun, never for a thread that the system has not scheduled.
#include "pool.h"

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

#include "system.h"

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace nncli {
namespace {

using Clock = std::chrono::steady_clock;

// An idle thread spins, then yields, then sleeps.
constexpr int kSpins = 256;
constexpr auto kYieldTime = std::chrono::microseconds(1500);
// A poll may wait some milliseconds for the GIL.
constexpr auto kPollTime = std::chrono::milliseconds(100);
constexpr int kShortStepsPerPoll = 16;

std::atomic<int> fork_count{0};
[[maybe_unused]] const int watching_forks = after_fork([] { ++fork_count; });

// This flushes denormals to zero while it lives, since they are a hundred times slower on some
// processors.
class FlushDenormals {
#if defined(__x86_64__)
  static uint64_t get() { return _mm_getcsr(); }
  static void set(uint64_t mode) { _mm_setcsr(mode); }
  static constexpr uint64_t kFlush = 0x8040;
#elif defined(__aarch64__)
  static uint64_t get() {
    uint64_t mode;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  static void set(uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
  static constexpr uint64_t kFlush = 1 << 24;
#else
  static uint64_t get() { return 0; }
  static void set(uint64_t) {}
  static constexpr uint64_t kFlush = 0;
#endif
  const uint64_t before_ = get();

 public:
  FlushDenormals() { set(before_ | kFlush); }
  ~FlushDenormals() { set(before_); }

  // Calls code other than the kernels, in the floating-point mode that it expects.
  int call_unflushed(int (*function)()) const {
    set(before_);
    const int result = function();
    set(before_ | kFlush);
    return result;
  }
};

bool has_failed(const Fault* fault) { return __atomic_load_n(&fault->raised, __ATOMIC_RELAXED); }

void poll_if_due(Interrupt& interrupt, const FlushDenormals& flush, Fault* fault) {
  const Clock::time_point now = Clock::now();
  if (interrupt.raised || now < interrupt.due) return;
  const bool first = interrupt.due == Clock::time_point();
  interrupt.due = now + kPollTime;
  interrupt.raised = !first && flush.call_unflushed(interrupt.poll);
  if (interrupt.raised) __atomic_store_n(&fault->raised, 1, __ATOMIC_RELAXED);
}

void relax(int spins) {
  if (spins >= kSpins) return std::this_thread::yield();
#if defined(__x86_64__)
  _mm_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

// This holds the tiles that one thread has yet to begin, with their step. It shares a cache line
// with nothing else, so handing a step over costs one transfer.
struct alignas(128) TileQueue {
  std::atomic<uint64_t> tiles{0};  // The low half is the first tile, and the high half the end.
  Step step;
  Workspace workspace;
  Fault* fault;

  static bool any(uint64_t tiles) { return uint32_t(tiles) < tiles >> 32; }

  // Takes a tile: from the front for the queue's owner, and from the back for a thief. The other
  // fields stay as they are until the claimed tile is done.
  bool claim(bool from_front, int64_t& tile) {
    for (uint64_t seen = tiles.load(std::memory_order_relaxed); any(seen);) {
      if (tiles.compare_exchange_weak(seen, from_front ? seen + 1 : seen - (1ull << 32),
                                      std::memory_order_acquire)) {
        tile = from_front ? uint32_t(seen) : (seen >> 32) - 1;
        return true;
      }
    }
    return false;
  }
};

}  // namespace

class ThreadPool::Workers {
 public:
  const int forks_at_start = fork_count;

  explicit Workers(int size) : size_(size), queues_(new TileQueue[size]) {
    try {
      for (int i = 1; i < size; ++i) threads_.emplace_back([this, i] { serve(i); });
    } catch (const std::system_error&) {
      // The system allows no more threads. Those that exist will steal the missing ones' tiles.
    }
  }

  ~Workers() {
    stopping_ = true;
    wake();
    for (std::thread& worker : threads_) worker.join();
  }

  template <class Pause>
  void run(const Step& step, const Workspace& workspace, Fault* fault, Pause after_tile) {
    assigned_ += step.tiles;
    for (int i = size_ - 1; i >= 0; --i) {
      TileQueue& queue = queues_[i];
      queue.step = step, queue.workspace = workspace, queue.fault = fault;
      const uint64_t first = (step.tiles * i + size_ - 1) / size_,
                     end = (step.tiles * (i + 1) + size_ - 1) / size_;
      queue.tiles.store(first | end << 32, std::memory_order_release);
    }
    if (sleepers_.load(std::memory_order_relaxed)) wake();
    work(0, after_tile);
    for (int spins = 0; done_.load(std::memory_order_acquire) != assigned_; spins += spins < kSpins)
      relax(spins);
  }

 private:
  template <class Pause>
  void work(int self, Pause after_tile) {
    int64_t finished = 0;
    for (int i = 0; i < size_; ++i) {
      TileQueue& queue = queues_[(self + i) % size_];
      for (int64_t tile; queue.claim(i == 0, tile); ++finished) {
        // The flag is on the caller's stack, so only steps with many tiles pay for reading it.
        if (queue.step.tiles > 4 * size_ && has_failed(queue.fault)) continue;
        const Workspace& memory = queue.workspace;
        const Context context{memory.slots, memory.scratch + self * memory.scratch_bytes,
                              queue.fault, nullptr};
        queue.step.kernel(queue.step.args, context, {tile, queue.step.tiles});
        after_tile();
      }
    }
    if (finished) done_.fetch_add(finished, std::memory_order_release);
  }

  void serve(int self) {
    const FlushDenormals flush;
    Clock::time_point idle_since;
    for (int spins = 0; !stopping_.load(std::memory_order_relaxed); ++spins) {
      if (TileQueue::any(queues_[self].tiles.load(std::memory_order_relaxed))) {
        work(self, [] {});
        spins = 0;
      } else if (spins == kSpins) {
        idle_since = Clock::now();
      } else if (spins > kSpins && Clock::now() - idle_since > kYieldTime) {
        sleep();
        spins = 0;
      } else {
        relax(spins);
      }
    }
  }

  // Sleeping through a step that was assigned just now is harmless: the others take its tiles.
  void sleep() {
    std::unique_lock<std::mutex> lock(mutex_);
    ++sleepers_;
    const uint64_t calls = wake_calls_;
    awake_.wait(lock, [&] { return stopping_ || wake_calls_ != calls; });
  }

  void wake() {
    {
      const std::lock_guard<std::mutex> lock(mutex_);
      ++wake_calls_;
      sleepers_ = 0;
    }
    awake_.notify_all();
  }

  const int size_;
  const std::unique_ptr<TileQueue[]> queues_;
  std::vector<std::thread> threads_;
  std::atomic<bool> stopping_{false};
  std::atomic<int> sleepers_{0};
  std::mutex mutex_;
  std::condition_variable awake_;
  uint64_t wake_calls_ = 0;
  alignas(128) int64_t assigned_ = 0;
  alignas(128) std::atomic<int64_t> done_{0};
};

ThreadPool::ThreadPool(int threads) : threads_(threads) {}

// A forked child has none of the parent's threads, and so must not join them.
ThreadPool::~ThreadPool() {
  if (workers_ && workers_->forks_at_start != fork_count) (void)workers_.release();
}

ThreadPool::Workers* ThreadPool::acquire_workers() {
  const int mark = 1 + fork_count;
  if (threads_ == 1 || acquired_.exchange(mark, std::memory_order_acquire) == mark) return nullptr;
  if (workers_ && workers_->forks_at_start != fork_count) (void)workers_.release();
  if (!workers_) workers_ = std::make_unique<Workers>(threads_);
  return workers_.get();
}

void ThreadPool::run(const Step* steps, int64_t count, const Workspace& workspace, Tally* tallies,
                     Interrupt& interrupt, Outcome& outcome) {
  const FlushDenormals flush;
  Fault fault{};
  Flow flow{false, outcome.iterations_left};
  const Context context{workspace.slots, workspace.scratch, &fault, &flow};
  int64_t unpolled = 0;
  bool is_short = false;
  const auto after_tile = [&] {
    // Reading the clock takes longer than many a step of a loop.
    if (interrupt.poll && !(is_short && ++unpolled % kShortStepsPerPoll))
      poll_if_due(interrupt, flush, &fault);
  };
  Workers* workers = nullptr;
  Clock::time_point start = tallies ? Clock::now() : Clock::time_point();
  int64_t index = 0;
  while (index < count) {
    const Step& step = steps[index];
    is_short = step.tiles == 1;
    if (step.tiles > 1 && !workers) workers = acquire_workers();
    if (step.tiles > 1 && workers) {
      workers->run(step, workspace, &fault, after_tile);
    } else {
      for (int64_t tile = 0; tile < step.tiles && !fault.raised; ++tile) {
        step.kernel(step.args, context, {tile, step.tiles});
        after_tile();
      }
    }
    if (tallies) {
      const Clock::time_point now = Clock::now();
      tallies[index].seconds += std::chrono::duration<double>(now - start).count();
      ++tallies[index].calls;
      start = now;
    }
    if (fault.raised) break;
    index = flow.jumps ? step.target : index + 1;
    flow.jumps = false;
  }
  if (workers) acquired_.store(0, std::memory_order_release);
  outcome = {flow.iterations_left, fault.raised ? index : -1, fault.number};
}

}  // namespace nncli

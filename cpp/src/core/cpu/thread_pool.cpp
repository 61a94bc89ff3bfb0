#include "core/cpu/thread_pool.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <thread>

#include "core/checks/errors.h"
#include "core/portable.h"
#include "core/settings.h"

namespace ngramops {
namespace detail {
namespace {

constexpr double kNanosecondsPerThread = 60'000;  // About the time a worker takes to wake.
constexpr int64_t kRangesPerThread = 16;          // So that uneven items even out.

struct Job {
  RangeFunction function;
  const void* body;
  int64_t count, step;
  std::atomic<int64_t> next{0};
  std::atomic<bool> failed{false};
  std::exception_ptr error{};

  void work() {
    try {
      for (int64_t begin; (begin = next.fetch_add(step)) < count;) {
        function(body, begin, std::min(begin + step, count));
      }
    } catch (...) {
      if (!failed.exchange(true)) error = std::current_exception();
    }
  }
};

/// Serves one job at a time. Never destroyed, so that its workers need no shutdown at exit.
class Pool {
 public:
  explicit Pool(int thread_count) : threads(thread_count) {}

  /// Works on `job` beside up to `helpers` workers; alone, if they are busy with another call.
  void run(Job& job, int helpers) {
    const std::unique_lock turn(turn_, std::try_to_lock);
    if (!turn) return job.work();
    {
      const std::lock_guard lock(mutex_);
      for (; workers_ < helpers; ++workers_) std::thread([this] { serve(); }).detach();
      job_ = &job;
      openings_ = helpers;
    }
    for (int i = 0; i < helpers; ++i) posted_.notify_one();
    job.work();
    std::unique_lock lock(mutex_);
    openings_ = 0;
    finished_.wait(lock, [this] { return busy_ == 0; });
  }

  std::atomic<int> threads;

 private:
  [[noreturn]] void serve() {
    std::unique_lock lock(mutex_);
    for (;;) {
      posted_.wait(lock, [this] { return openings_ > 0; });
      --openings_;
      ++busy_;
      Job* job = job_;
      lock.unlock();
      job->work();
      lock.lock();
      if (--busy_ == 0) finished_.notify_one();
    }
  }

  std::mutex turn_, mutex_;
  std::condition_variable posted_, finished_;
  Job* job_ = nullptr;
  int workers_ = 0, openings_ = 0, busy_ = 0;
};

Pool& pool() {
  static Pool* current = [] {
    auto* first = new Pool(settings().threads);
    // A child has none of the workers, and may inherit locked mutexes: it starts afresh.
    pthread_atfork(nullptr, nullptr, [] { current = new Pool(current->threads); });
    return first;
  }();
  return *current;
}

}  // namespace

void run_ranges(int64_t count, double nanoseconds_each, RangeFunction function, const void* body) {
  if (count <= 0) return;
  const double worthwhile = count * nanoseconds_each / kNanosecondsPerThread;
  const auto threads = static_cast<int>(
      std::min({worthwhile, static_cast<double>(count), static_cast<double>(pool().threads)}));
  if (threads <= 1) return function(body, 0, count);
  Job job{function, body, count, ceil_div(count, threads * kRangesPerThread)};
  pool().run(job, threads - 1);
  if (job.error) std::rethrow_exception(job.error);
}

}  // namespace detail

void set_num_threads(int count) {
  if (count < 1 || count > detail::kMaxThreads) {
    detail::fail("set_num_threads", "count must be between 1 and ", detail::kMaxThreads, ", got ",
                 count);
  }
  detail::pool().threads = count;
}

int get_num_threads() { return detail::pool().threads; }

}  // namespace ngramops

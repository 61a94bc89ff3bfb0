#include "core/cpu/thread_pool.h"

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <thread>
#include <vector>

#include "ngramops/context.h"

#ifdef __has_feature
#if __has_feature(thread_sanitizer) && !defined(__SANITIZE_THREAD__)
#define __SANITIZE_THREAD__ 1
#endif
#endif

namespace ngramops::detail {
namespace {

constexpr int kThreads = 4;
constexpr double kCostly = 1e6;  // Nanoseconds an item, so that each is worth a thread.

/// The counts are not atomic, so ThreadSanitizer sees any item that is shared or not published.
bool visits_each_once(int64_t count) {
  std::vector<int> visits(count);
  parallel_for(count, kCostly, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) ++visits[i];
  });
  return std::ranges::count(visits, 1) == count;
}

/// Runs `then` in `kThreads` items that wait for each other. False if they did not all meet.
template <class Then>
bool threads_meet(const Then& then) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(30);
  std::atomic<int> arrived = 0, met = 0;
  parallel_for(kThreads, kCostly, [&](int64_t, int64_t) {
    ++arrived;
    while (arrived < kThreads && std::chrono::steady_clock::now() < deadline) {
      std::this_thread::yield();
    }
    met += arrived == kThreads;
    then();
  });
  return met == kThreads;
}

class ThreadPool : public testing::Test {
 protected:
  ThreadPool() { set_num_threads(kThreads); }
};

TEST_F(ThreadPool, RangesPartitionTheItems) {
  for (const int threads : {1, 2, 7}) {
    set_num_threads(threads);
    for (const int64_t count : {0, 1, 2, 63, 64, 65, 10007}) {
      EXPECT_TRUE(visits_each_once(count)) << threads << " threads, " << count << " items";
    }
  }
}

TEST_F(ThreadPool, CountsPastTwoToThe32) {
  constexpr int64_t kCount = (int64_t{1} << 40) + 1;
  std::atomic<int64_t> total = 0;
  parallel_for(kCount, 1, [&](int64_t begin, int64_t end) { total += end - begin; });
  EXPECT_EQ(total, kCount);
}

TEST_F(ThreadPool, CostlyWorkUsesEveryThread) {
  EXPECT_TRUE(threads_meet([] {}));
}

TEST_F(ThreadPool, CheapWorkIsOneRangeOnTheCaller) {
  std::vector<std::thread::id> runners;
  parallel_for(1000, 1, [&](int64_t, int64_t) { runners.push_back(std::this_thread::get_id()); });
  EXPECT_EQ(runners, std::vector{std::this_thread::get_id()});
}

TEST_F(ThreadPool, CallsNestOnTheCallerAndOnWorkers) {
  EXPECT_TRUE(threads_meet([] { EXPECT_TRUE(visits_each_once(100)); }));
}

TEST_F(ThreadPool, ServesConcurrentCallersWhileItsSizeChanges) {
  std::vector<std::thread> callers;
  for (int caller = 0; caller < 6; ++caller) {
    callers.emplace_back([caller] {
      for (int round = 0; round < 200; ++round) {
        if (caller == 0) set_num_threads(1 + round % 5);
        EXPECT_TRUE(visits_each_once(50 + round));
      }
    });
  }
  for (std::thread& caller : callers) caller.join();
}

TEST_F(ThreadPool, AWorkersExceptionReachesTheCaller) {
  const auto on_workers = [caller = std::this_thread::get_id()] {
    if (std::this_thread::get_id() != caller) throw std::out_of_range("from a worker");
  };
  EXPECT_THROW(threads_meet(on_workers), std::out_of_range);
  EXPECT_THROW(threads_meet([] { throw std::domain_error("from all"); }), std::domain_error);
  EXPECT_TRUE(threads_meet([] {}));
}

TEST_F(ThreadPool, RefusesCountsOutOfRange) {
  EXPECT_THROW(set_num_threads(0), std::invalid_argument);
  EXPECT_THROW(set_num_threads(1025), std::invalid_argument);
  EXPECT_EQ(get_num_threads(), kThreads);
}

TEST_F(ThreadPool, AForkedChildGetsItsOwnWorkers) {
#ifdef __SANITIZE_THREAD__
  GTEST_SKIP() << "ThreadSanitizer does not support threads after a fork";
#endif
  ASSERT_TRUE(threads_meet([] {}));
  const pid_t child = fork();
  ASSERT_GE(child, 0);
  if (child == 0) {
    alarm(60);
    _exit(threads_meet([] {}) && visits_each_once(1000) ? 0 : 1);
  }
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
}

}  // namespace
}  // namespace ngramops::detail

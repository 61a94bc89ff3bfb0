// The CPU back end's threads. OpenMP is not used because it hangs in a forked child.
#pragma once

#include <cstdint>

namespace ngramops::detail {

using RangeFunction = void (*)(const void* body, int64_t begin, int64_t end);

void run_ranges(int64_t count, double nanoseconds_each, RangeFunction function, const void* body);

/// Calls `body(begin, end)` on ranges that partition [0, count). `nanoseconds_each` is a rough cost
/// of one item: work too short to repay waking a thread runs on the caller's.
template <class Body>
void parallel_for(int64_t count, double nanoseconds_each, const Body& body) {
  const RangeFunction call = [](const void* erased, int64_t begin, int64_t end) {
    (*static_cast<const Body*>(erased))(begin, end);
  };
  run_ranges(count, nanoseconds_each, call, &body);
}

}  // namespace ngramops::detail

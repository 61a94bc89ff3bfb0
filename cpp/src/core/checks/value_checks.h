// Checks the values inside a call's arrays before the op runs: on the CPU, and on CUDA when the
// caller asks for checks that wait.
#pragma once

#include <atomic>

#include "core/dispatch.h"
#include "core/for_each.h"

namespace ngramops::detail {

/// A rule has `fault<Team>(item)`, of which any member of the team may return a fault.
template <class Rule>
struct ReportFaults {
  Rule rule;
  FaultLog log;

  template <class Team>
  NGRAMOPS_TEAM void run(int64_t item) const {
    log.report(rule.template fault<Team>(item));
  }
};

/// A rule's family instantiates `run_cuda` for this.
template <class Rule>
using ValueCheck = ForEachTeam<ReportFaults<Rule>>;

/// Throws for a fault in one of `count` items: on the CPU, for the first.
template <class Rule>
void check_values(const Checker& check, int64_t count, const Rule& rule,
                  double nanoseconds_each = 5) {
  if (count == 0 || !check.checks_first()) return;
#ifdef NGRAMOPS_WITH_CUDA
  if (check.device().is_cuda()) {
    run_cuda(ValueCheck<Rule>{count, {rule, check.fault_log()}, 0}, check.stream());
    return cuda::await_fault(check.stream());
  }
#endif
  std::atomic<int64_t> first = count;
  parallel_for(count, nanoseconds_each, [&](int64_t begin, int64_t end) {
    int64_t item = begin;
    while (item < end && !rule.template fault<SerialTeam>(item)) ++item;
    for (int64_t known = first; item < min_of(end, known);)
      first.compare_exchange_weak(known, item);
  });
  if (first < count) throw_fault(check.op(), rule.template fault<SerialTeam>(first));
}

}  // namespace ngramops::detail

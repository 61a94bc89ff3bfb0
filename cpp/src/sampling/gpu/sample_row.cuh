// The steps that take a cluster from a row's first pass to its token.
#pragma once

#include "sampling/args.h"
#include "sampling/gpu/top_k_fast_path.cuh"
#include "sampling/gpu/top_p_fast_path.cuh"
#include "selection/gpu/launch.cuh"

namespace ngramops::detail {
namespace {

using namespace cuda;
using Task = SamplingStateMachine::Task;

/// Arguments, with the odds for TopPFastPath::plan. Rows that run side by side all wait for the
/// slowest; rows that follow each other average out. In a short row a draw before the cut
/// saves less, so it needs better odds.
template <class Args>
struct WithOdds : Args {
  WithOdds(const Args& args, Stream stream, int64_t rows, bool short_rows = false) : Args(args) {
    const int resident = device_facts(stream).multiprocessors * kSelectBlocksResident;
    redraw_odds_log2 = rows <= 2 * resident ? bit_width(rows) : 3;
    if (short_rows && rows <= resident) redraw_odds_log2 *= 2;
  }

  int redraw_odds_log2;
};

struct SampleMemory {
  RowJob job;
  FirstPassPlan plan;
  TopPFastPath fast_path;
  SampleResult drawn;
  /// One for each lane of the first warp, all equal. An odd stride spreads them over the banks.
  /// The first gives its search to `locate`.
  alignas(kSearchAlignment) uint64_t machines[kWarpSize][sizeof(SamplingStateMachine) / 8 | 1];

  __device__ static SampleMemory& get() {
    NGRAMOPS_SHARED(SampleMemory, memory);
    return memory;
  }
  __device__ static SamplingStateMachine& machine(int lane = 0) {
    return reinterpret_cast<SamplingStateMachine&>(get().machines[lane]);
  }
};
static_assert(sizeof(SampleMemory) <= kOwnStaticBytes);

/// After `publish`. Returns whether it has set `drawn`.
template <class Row>
__device__ __noinline__ bool draw_from_top_k(typename Row::Value top) {
  SampleMemory& memory = SampleMemory::get();
  if (!TopKFastPath<Row>::serves(memory.job.params)) return false;
  const KeyList list = Row::list_top(memory.job.params.top_k, top);
  if (list.size == 0) return false;
  TopKFastPath<Row>::draw(list, memory.job.params, memory.drawn);
  __syncthreads();
  return true;
}

/// Otherwise this ends the first pass, and starts the machine and TopPFastPath. A barrier must
/// follow.
template <class Row>
__device__ __forceinline__ void plan_tasks(const FirstPassPlan& plan, const int& redraw_odds_log2) {
  SampleMemory& memory = SampleMemory::get();
  Row::summarize(
      plan,
      [&](const RowStats& stats) {
        const SamplingStateMachine first(Row(), memory.job.params, stats);
        SampleMemory::machine(lane_id()) = first;
        if (lane_id() == 0) memory.fast_path.enable(first.starts_by_weight(), stats.best);
      },
      [&](const Binning& binning, float best) {
        memory.fast_path.plan<Row>(memory.job.params, binning, best, redraw_odds_log2);
      });
}

/// The first warp of each block makes the decisions, while the others wait.
template <class Row>
__device__ __noinline__ void advance_machine() {
  Row row;
  const RowParams params = SampleMemory::get().job.params;
  SampleMemory::machine(lane_id()).advance(row, params, SelectionMemory::get().search.found());
}

/// Carries out the machine's tasks, all but a last kOnlyMatch. Without that one, it returns the
/// chosen sort key. The fast path's cut takes the place of them all.
template <class Row>
__device__ SortKey run_tasks() {
  const SamplingStateMachine& machine = SampleMemory::machine();
  const TopPFastPath& fast_path = SampleMemory::get().fast_path;
  if (TopPFastPath::kCuts<Row> && fast_path.route() == TopPFastPath::Route::kCut)
    return fast_path.find_cut<Row>();
  bool advanced = SampleMemory::get().job.params.starts_with_top_k();
  if (advanced && machine.task() == Task::kLocate) {
    if (Row::locate_by_histogram(machine.binning(), machine.search())) [[unlikely]]
      advanced = false;
  }
  for (;; advanced = false) {
    if (!advanced) {
      if (warp_id() == 0) advance_machine<Row>();
      __syncthreads();
    }
    if (machine.task() == Task::kBuildHistogram) {
      Row::build_histogram(machine.binning(), machine.histogram_range(), machine.trims());
    } else if (machine.task() == Task::kLocate) {
      const bool draws = machine.is_drawing();  // Read before the first warp can change it.
      const SearchResult& found = Row::locate(machine.binning(), machine.search());
      if (draws) return found.sort_key;
    } else {
      return machine.last();
    }
  }
}

/// Carries out Task::kOnlyMatch. Every thread but the one with the token gets kMaxSortKey.
template <class Row>
__device__ __forceinline__ SortKey find_only_match() {
  const SamplingStateMachine& machine = SampleMemory::machine();
  const KeyRange range = machine.search().range;
  return Row::find_only_match(machine.binning(), machine.search().bin, Row::codec().values(range),
                              range.last);
}

}  // namespace
}  // namespace ngramops::detail

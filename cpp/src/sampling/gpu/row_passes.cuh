// A row that may be sampled several times in one kernel; cpu/row_passes.h describes the members.
#pragma once

#include "sampling/drafts/view.h"
#include "sampling/gpu/kept_values.cuh"
#include "sampling/gpu/sample_row.cuh"
#include "sampling/sigmas.h"

namespace ngramops::detail {
namespace {

struct PassMemory {
  const void* logits;
  int32_t width, redraw_odds_log2;
  SortKey only_match;  ///< If a thread of this block has found it.

  __device__ static PassMemory& get() {
    NGRAMOPS_SHARED(PassMemory, memory);
    return memory;
  }
};

/// For one thread of each block, as a path reaches that node. A small batch leaves the memory idle,
/// so it asks for the node's `draft_probs`, and for the row that is likely to come next.
[[maybe_unused]] __device__ void prefetch_after(const DraftView& drafts, int64_t b, int32_t node) {
  constexpr int kLeastCluster = 4;
  if (cluster_size() < kLeastCluster || !drafts.has_draft(b, node)) return;
  const auto bytes_of = [](const Matrix& rows) {
    return static_cast<uint32_t>(rows.width) * (rows.dtype == DType::kFloat32 ? 4 : 2);
  };
  if (drafts.has_probs) prefetch_share(drafts.probs_of(b, node), bytes_of(drafts.probs));
  prefetch_share(drafts.logits_of(b, node + 1), bytes_of(drafts.logits));
}

/// All the cluster's threads make each call. The row is PassMemory's.
template <class Source, bool kOneBlockPerSm, class Launch>
struct ClusterPasses {
  using Row = ClusterRow<Source>;
  using Stored = typename Source::Stored;

  const Launch& launch;

  __device__ static Source source(const void* logits, int64_t width) {
    return {ContiguousRow<Stored>::of(static_cast<const Stored*>(logits), width)};
  }

  /// Readies the row for a pass, once the histogram is clear. A barrier must follow.
  __device__ static void init(const Launch& launch) {
    PassMemory& memory = PassMemory::get();
    Row::init(source(memory.logits, memory.width), false, launch.grid);
    if (threadIdx.x == 0)
      memory.only_match = kMaxSortKey, memory.redraw_odds_log2 = launch.args.redraw_odds_log2;
  }

  /// Readies it for another. One thread calls `change`, once no block reads what it writes.
  template <class Change>
  __device__ static void restart(const Launch& launch, const Change& change) {
    cluster_sync();
    SelectionMemory::get().histogram.clear();
    init(launch);
    if (threadIdx.x == kWarpSize) change();
    __syncthreads();
  }

  /// A pass with SampleMemory's parameters, which sets `drawn`. `meanwhile` is as for `scan`.
  template <class Meanwhile>
  __device__ __forceinline__ static void run(const Meanwhile& meanwhile) {
    finish(scan(meanwhile));
  }

  /// The same, with registers of its own. The scan is a tenth quicker in the kernel's own body,
  /// where no other caller holds registers, but it lengthens the code of every other route.
  /// Returns whether it has drawn a token, and no block can still be reading the row.
  template <bool kInlinesScan = false>
  __device__ __forceinline__ static bool run_apart() {
    if (kInlinesScan && kOneBlockPerSm) return finish(scan_and_rejoin());
    return finish_apart(kInlinesScan ? scan_and_rejoin() : scan_apart());
  }

  /// For an edited row whose chunks have their maxima, and a plan with no histogram.
  __device__ static void resume() { finish_apart(Row::scan_edits_alone()); }

  __device__ SampleResult pass(const RowParams& params) const {
    __syncthreads();
    if (threadIdx.x == 0) SampleMemory::get().job.params = params;
    run_again(launch);
    return SampleMemory::get().drawn;
  }

  /// It must follow `init` or a pass.
  __device__ __noinline__ static int32_t count_within(float sigmas) {
    return count_within_sigmas(ClusterValues<Source>(), sigmas);
  }

  __device__ static KeptTokens<KeptValues<Source>> kept_tokens(const SampleResult& kept,
                                                               const RowParams& params) {
    return {{kept.sorted}, kept, params};
  }

 private:
  __device__ __noinline__ static void run_again(const Launch& launch) {
    SampleMemory& memory = SampleMemory::get();
    restart(launch, [&] { memory.plan = memory.job.params.first_pass_plan(most_bounded_top_k()); });
    run_apart();
  }

  __device__ __noinline__ static typename Row::Value scan_apart() { return scan_and_rejoin(); }

  __device__ __forceinline__ static typename Row::Value scan_and_rejoin() {
    const auto top = scan([] {});
    warp_sync();  // Lanes with fewer chunks would not rejoin their warp.
    return top;
  }

  __device__ __noinline__ static bool finish_apart(typename Row::Value top) { return finish(top); }

  template <class Meanwhile>
  __device__ __forceinline__ static typename Row::Value scan(const Meanwhile& meanwhile) {
    const FirstPassPlan& plan = SampleMemory::get().plan;
    return Row::template scan<kOneBlockPerSm>({false, plan.factor, plan.top_k}, meanwhile);
  }

  __device__ __forceinline__ static bool finish(typename Row::Value top) {
    SampleMemory& memory = SampleMemory::get();
    Row::publish(memory.plan, top);
    if (memory.plan.top_k > 0 && draw_from_top_k<Row>(top)) return false;
    plan_tasks<Row>(memory.plan, PassMemory::get().redraw_odds_log2);
    if (kOneBlockPerSm && !Source::kEdited && memory.job.params.is_top_p_only()) Row::warm_cache();
    __syncthreads();
    const SortKey sort_key = find_sort_key();
    if (threadIdx.x == 0)
      memory.drawn = SampleMemory::machine().result(Row(), memory.job.params, sort_key);
    __syncthreads();
    // `share_only_match` has a barrier after the last read.
    return memory.fast_path.route() == TopPFastPath::Route::kOnlyMatch;
  }

  /// Gives every thread of the cluster the sort key that one of them has.
  __device__ static SortKey share_only_match(SortKey own) {
    SortKey& shared = PassMemory::get().only_match;
    if (own != kMaxSortKey) shared = own;
    cluster_sync();
    return warp_min(lane_id() < cluster_size() ? map_to_block(lane_id(), shared) : kMaxSortKey);
  }

  /// Every thread gets the sort key that the machine ends on.
  __device__ __forceinline__ static SortKey find_sort_key() {
    SampleMemory& memory = SampleMemory::get();
    const TopPFastPath::Route route = memory.fast_path.route();
    if (route == TopPFastPath::Route::kSearch)
      return memory.fast_path.search<Row>(memory.job.params);
    if (route == TopPFastPath::Route::kOnlyMatch)
      return share_only_match(memory.fast_path.find_only_match<Row>());
    const SortKey sort_key = run_tasks<Row>();
    const bool found = SampleMemory::machine().task() != Task::kOnlyMatch;
    return found ? sort_key : share_only_match(find_only_match<Row>());
  }
};

}  // namespace
}  // namespace ngramops::detail

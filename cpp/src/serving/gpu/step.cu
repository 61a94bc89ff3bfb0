// A cluster takes a row through one pass that draws its token, and through more if the request
// asks for log-probabilities. The first block then records the token.
#include "core/checks/value_checks.h"
#include "core/gpu/for_each.cuh"
#include "sampling/gpu/sample_row.cuh"
#include "sampling/scores/row_scorer.cuh"
#include "sampling/sigmas.h"
#include "selection/gpu/stream/row_values.cuh"
#include "serving/gpu/edited_row.cuh"
#include "serving/step.h"

namespace ngramops::detail {
namespace {

struct StepLaunch : SamplerStepArgs {
  int redraw_odds_log2;
};
using Launch = SelectionLaunch<StepLaunch>;

struct StepMemory {
  SlotRecord record;
  int64_t slot, logits_row, mask_row;
  SortKey only_match;  ///< If a thread of this block has found it.
  SampleResult drawn;

  __device__ static StepMemory& get() {
    __shared__ StepMemory memory;
    return memory;
  }
};

template <class T>
__device__ EditedRow<T> row_at(const Matrix& logits, int64_t row) {
  return {ContiguousRow<T>::of(logits.row<const T>(row), logits.width)};
}

__device__ __noinline__ void report_fault(const SamplerStepArgs& args) {
  args.log.report(args.fault<BlockTeam>(cluster_id()));
}

/// Reads the row's slot into StepMemory. Returns false, with its results stored, if it is not live.
__device__ bool open_row(const SamplerStepArgs& args) {
  StepMemory& memory = StepMemory::get();
  const int64_t b = cluster_id(), slot = args.slots[b], logits_row = args.logits_rows[b];
  const int64_t mask_row = args.bitmask.rows[b];
  const bool copies = threadIdx.x < sizeof(SlotRecord) / sizeof(uint4);
  const uint4 word = copies && args.view.has(slot)
                         ? reinterpret_cast<const uint4*>(args.view.records + slot)[threadIdx.x]
                         : uint4{};
  // Before any store, which would make the rule load the indices again.
  const bool finds_fault = bool(args.fault<BlockTeam>(b));
  if (copies) reinterpret_cast<uint4*>(&memory.record)[threadIdx.x] = word;
  if (threadIdx.x == kWarpSize)
    memory.slot = slot, memory.logits_row = logits_row, memory.mask_row = mask_row;
  const bool faulty = BlockTeam::any(finds_fault);
  if (!faulty && memory.record.is_live() && logits_row >= 0) [[likely]]
    return true;
  if (cluster_rank() != 0) return false;
  const uint8_t at_fault = args.log.enabled() ? Finished::kError : 0;
  args.store_idle<BlockTeam>(b, faulty ? at_fault : memory.record.progress.finished,
                             faulty ? TextProgress{} : memory.record.text);
  if (faulty) report_fault(args);
  return false;
}

/// Asks L2 for this block's share of those bytes, which are a multiple of 16.
__device__ void prefetch_share(const void* data, uint32_t bytes) {
  const uint32_t share = round_up<uint32_t>(ceil_div<uint32_t>(bytes, cluster_size()), 16);
  const uint32_t first = share * cluster_rank();
  if (first < bytes)
    prefetch_bulk(static_cast<const char*>(data) + first, min_of(share, bytes - first));
}

/// Different warps each make one part of what the first pass needs. A barrier must follow.
__device__ void load_request(const SamplerStepArgs& args) {
  const StepMemory& memory = StepMemory::get();
  const SlotRecord& record = memory.record;
  if (threadIdx.x == kWarpSize) {
    EditMemory::get().edits =
        RowEdits::of(args.view, memory.slot, record, args.bitmask, memory.mask_row);
  } else if (threadIdx.x == 2 * kWarpSize) {
    const RowParams params = args.params_of(record);
    SampleMemory::get().job.params = params, SampleMemory::get().plan = params.first_pass_plan();
  } else if (threadIdx.x == 3 * kWarpSize && (record.has_bans() || record.listed() > 0)) {
    prefetch_share(args.view.hidden(memory.slot), 4 * args.view.plane_words);
    prefetch_share(args.view.list(memory.slot), 8 * round_up(record.progress.counted, 2));
  } else if (threadIdx.x == 4 * kWarpSize) {
    const RequestLists lists = args.view.lists_of(record.request);
    constexpr int64_t kMostBytes = 1 << 16;
    const int64_t bytes =
        reinterpret_cast<char*>(lists.context_tokens) - reinterpret_cast<char*>(lists.biased);
    prefetch_share(lists.biased, min_of(bytes, +kMostBytes));
  }
}

/// Readies the row for a pass, once the histogram is clear. A barrier must follow.
template <class T>
__device__ void init_row(const Launch& launch) {
  ClusterRow<EditedRow<T>>::init(row_at<T>(launch.args.logits, StepMemory::get().logits_row), false,
                                 launch.grid);
  if (threadIdx.x == 0) StepMemory::get().only_match = kMaxSortKey;
}

/// Readies the row for another pass. One thread calls `change`, once no block reads what it writes.
template <class T, class Change>
__device__ void restart_row(const Launch& launch, const Change& change) {
  cluster_sync();
  SelectionMemory::get().histogram.clear();
  init_row<T>(launch);
  if (threadIdx.x == kWarpSize) change();
  __syncthreads();
}

/// Gives every thread of the cluster the sort key that one of them has.
__device__ SortKey share_only_match(SortKey own) {
  SortKey& shared = StepMemory::get().only_match;
  if (own != kMaxSortKey) shared = own;
  cluster_sync();
  load_from_blocks(cluster_size(), shared, [&](SortKey other) { own = min_of(own, other); });
  return own;
}

/// One pass of the sampling machine. Every thread gets the sort key that it ends on.
template <class T, bool kOneBlockPerSm>
__device__ __forceinline__ SortKey find_sort_key(const Launch& launch) {
  using Row = ClusterRow<EditedRow<T>>;
  SampleMemory& memory = SampleMemory::get();
  const FirstPassPlan plan{false, memory.plan.factor, memory.plan.top_k};
  const float top = Row::template scan<kOneBlockPerSm>(plan, [&] {
    if (threadIdx.x == kSelectThreads - 1)
      memory.job.params.u = next_draw(StepMemory::get().record);
  });
  plan_tasks<Row>(memory.plan, top, launch.args.redraw_odds_log2);
  __syncthreads();
  const TopPFastPath::Route route = memory.fast_path.route();
  if (route == TopPFastPath::Route::kSearch) return memory.fast_path.search<Row>(memory.job.params);
  if (route == TopPFastPath::Route::kOnlyMatch)
    return share_only_match(memory.fast_path.find_only_match<Row>());
  const SortKey sort_key = run_tasks<Row>();
  const bool found = SampleMemory::machine().task() != Task::kOnlyMatch;
  return found ? sort_key : share_only_match(find_only_match<Row>());
}

/// Sets `drawn`.
template <class T, bool kOneBlockPerSm>
__device__ __forceinline__ void run_pass(const Launch& launch) {
  const SortKey sort_key = find_sort_key<T, kOneBlockPerSm>(launch);
  if (threadIdx.x == 0) {
    StepMemory::get().drawn = SampleMemory::machine().result(
        ClusterRow<EditedRow<T>>(), SampleMemory::get().job.params, sort_key);
  }
  __syncthreads();
}

/// The row for `draw_token`.
template <class T, bool kOneBlockPerSm>
struct RowInPasses {
  using Values = ClusterValues<EditedRow<T>>;
  const Launch& launch;

  __device__ static RowEdits& edits() { return EditMemory::get().edits; }
  __device__ static Values values() { return {}; }
  __device__ static KeyCodec<float> codec() { return ClusterRow<EditedRow<T>>::codec(); }

  __device__ SampleResult pass(const RowParams& params) const {
    __syncthreads();
    if (threadIdx.x == 0) SampleMemory::get().job.params = params;
    run_again(launch);
    return StepMemory::get().drawn;
  }

  __device__ __noinline__ static int32_t count_within(float sigmas) {
    return count_within_sigmas(values(), sigmas);
  }

  __device__ void ban(uint32_t position) const {
    ban_token<BlockTeam>(launch.args.view, StepMemory::get().slot,
                         ClusterRow<EditedRow<T>>::id(position));
  }

  __device__ void end_bans() const {
    cluster_sync_all_memory();
    if (threadIdx.x == 0) {
      StepMemory::get().record.progress.has_passing_bans = true;
      edits().read_planes(launch.args.view);
    }
    __syncthreads();
  }

  __device__ static void free_ends() {
    __syncthreads();
    if (threadIdx.x == 0) edits().holds_ends = false;
    __syncthreads();
  }

 private:
  __device__ __noinline__ static void run_again(const Launch& launch) {
    restart_row<T>(launch, [] {
      SampleMemory::get().plan = SampleMemory::get().job.params.first_pass_plan();
    });
    run_pass<T, kOneBlockPerSm>(launch);
  }
};

/// Whether `draw_token` would make just one pass, if that finds a token.
__device__ bool needs_one_pass(const SamplerStepArgs& args) {
  const SlotRecord& record = StepMemory::get().record;
  return !(record.request.reshapes | record.text.is_forced |
           (args.processed & (record.request.logprobs > 0)));
}

template <class T, bool kOneBlockPerSm>
__device__ __noinline__ void draw_in_passes(const Launch& launch) {
  StepMemory& memory = StepMemory::get();
  RowInPasses<T, kOneBlockPerSm> row{launch};
  const SampleResult drawn =
      draw_token(row, launch.args.view, memory.record, launch.args.params_of(memory.record));
  __syncthreads();
  if (threadIdx.x == 0) memory.drawn = drawn;
  __syncthreads();
}

template <class T>
__device__ __noinline__ void store_scores(const SamplerStepArgs& args) {
  const StepMemory& memory = StepMemory::get();
  const int64_t b = cluster_id();
  const int32_t token = memory.drawn.token;
  if (args.processed && is_forced(memory.record, EditMemory::get().edits)) [[unlikely]] {
    const int top = memory.record.request.logprobs;
    if (cluster_rank() == 0) args.scores.store_certain<BlockTeam>(b, token, top);
    return;
  }
  RowScorer<EditedRow<T>> scorer;
  const float logit = args.processed ? memory.drawn.value
                                     : to_float(args.logits.row<const T>(memory.logits_row)[token]);
  const Softmax softmax = args.processed ? memory.drawn.kept : scorer.softmax();
  if (!softmax.has_tokens()) [[unlikely]] {
    if (cluster_rank() == 0) args.scores.store_nothing<BlockTeam>(b, softmax.best);
    return;
  }
  scorer.store_top_tokens(softmax, memory.record.request.logprobs, args.scores, b,
                          args.processed ? memory.drawn.last_kept : kMaxSortKey);
  scorer.store_score(softmax, token, logit, args.scores, b);
}

/// The pass before `store_scores`. A rank in the edited row needs none.
template <class T, bool kOneBlockPerSm>
__device__ __noinline__ void read_row_to_score(const Launch& launch) {
  const bool processed = launch.args.processed;
  const int top = StepMemory::get().record.request.logprobs;
  if (processed && top == 0) return;
  restart_row<T>(launch, [&] {
    if (!processed) EditMemory::get().edits = {};
  });
  RowScorer<EditedRow<T>>::template read_row<kOneBlockPerSm>(processed ? 0 : 1, top);
}

template <bool kFollowsText>
__device__ __noinline__ void commit(const SamplerStepArgs& args) {
  const StepMemory& memory = StepMemory::get();
  args.commit<BlockTeam, kFollowsText>(cluster_id(), memory.slot, memory.record,
                                       memory.drawn.token);
}

template <class T, bool kOneBlockPerSm>
__global__ void __launch_bounds__(kSelectThreads, kOneBlockPerSm ? 1 : kSelectBlocksResident)
    step_kernel(const __grid_constant__ Launch launch) {
  using Row = ClusterRow<EditedRow<T>>;
  const SamplerStepArgs& args = launch.args;
  StepMemory& memory = StepMemory::get();
  if (!args.logits_rows.is_array()) Row::prefetch_start(row_at<T>(args.logits, cluster_id()));
  SelectionMemory::get().histogram.clear();
  SelectionMemory::get().histogram.init_multipliers(false);
  pdl_wait_and_trigger();
  if (!open_row(args)) return;
  load_request(args);
  init_row<T>(launch);
  __syncthreads();

  // The usual pass is inline, because a loop around it would spill its registers.
  if (needs_one_pass(args)) [[likely]]
    run_pass<T, kOneBlockPerSm>(launch);
  if (!needs_one_pass(args) || memory.drawn.token < 0) draw_in_passes<T, kOneBlockPerSm>(launch);
  if (memory.drawn.token >= 0 && memory.record.request.logprobs >= 0) {
    read_row_to_score<T, kOneBlockPerSm>(launch);
    store_scores<T>(args);
  }
  cluster_arrive();
  cluster_wait();  // Until then, other blocks may be reading this one's memory, and the slot's.
  if (cluster_rank() != 0) return;
  memory.record.request.follows_text ? commit<true>(args) : commit<false>(args);
}

}  // namespace

void run_cuda(const SamplerStepArgs& given, Stream stream) {
  const int64_t batch = given.slots.batch;
  const DType dtype = given.logits.dtype;
  const SliceGrid grid = plan_selection(stream, batch, given.logits.width, dtype);
  const StepLaunch args{given, plan_redraw_odds(stream, batch)};
  FloatTypes::with(dtype, [&]<class T>(T) {
    launch_selection<step_kernel<T, false>, step_kernel<T, true>>(stream, args, batch, dtype, grid);
  });
}

template void run_cuda(const ValueCheck<SamplerStepArgs>&, Stream);

}  // namespace ngramops::detail

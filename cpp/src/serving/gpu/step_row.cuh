// The parts of a step that a cluster takes one row of logits through.
#pragma once

#include "sampling/gpu/row_passes.cuh"
#include "sampling/scores/row_scorer.cuh"
#include "serving/gpu/edited_row.cuh"
#include "serving/step.h"

namespace ngramops::detail {
namespace {

struct StepMemory {
  SlotRecord record;
  int64_t slot, mask_row, output_row;

  __device__ static StepMemory& get() {
    NGRAMOPS_SHARED(StepMemory, memory);
    return memory;
  }
};

inline constexpr int kRecordWords = sizeof(SlotRecord) / sizeof(cuda::Bytes16);

/// This thread's part of the slot's record, which is zeros if there is no such slot.
__device__ cuda::Bytes16 load_record_word(const SamplerView& view, int64_t slot) {
  return threadIdx.x < kRecordWords && view.has(slot)
             ? reinterpret_cast<const cuda::Bytes16*>(view.records + slot)[threadIdx.x]
             : cuda::Bytes16{};
}

__device__ void store_record_word(cuda::Bytes16 word) {
  if (threadIdx.x < kRecordWords)
    reinterpret_cast<cuda::Bytes16*>(&StepMemory::get().record)[threadIdx.x] = word;
}

/// Asks L2 for this block's share of those bytes, which are a multiple of 16.
__device__ void prefetch_share(const void* data, uint32_t bytes) {
  const uint32_t share = round_up<uint32_t>(ceil_div<uint32_t>(bytes, cluster_size()), 16);
  const uint32_t first = share * cluster_rank();
  if (first < bytes)
    prefetch_bulk(static_cast<const char*>(data) + first, min_of(share, bytes - first));
}

/// Different warps each make one part of what the first pass needs. One thread calls
/// `make_params`. A barrier must follow.
template <class MakeParams>
__device__ void load_request(const SamplerStepArgs& args, const MakeParams& make_params) {
  const StepMemory& memory = StepMemory::get();
  const SlotRecord& record = memory.record;
  if (threadIdx.x == kWarpSize) {
    EditMemory::get().edits =
        RowEdits::of(args.view, memory.slot, record, args.bitmask, memory.mask_row);
  } else if (threadIdx.x == 2 * kWarpSize) {
    const RowParams params = make_params();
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

/// Whether `draw_token` would make just one pass, if that finds a token.
__device__ bool needs_one_pass(const SamplerStepArgs& args) {
  const SlotRecord& record = StepMemory::get().record;
  return !(record.request.reshapes | record.text.is_forced |
           (args.processed & (record.request.logprobs > 0)));
}

template <class T, bool kOneBlockPerSm, class Launch>
struct StepRow : ClusterPasses<EditedRow<T>, kOneBlockPerSm, Launch> {
  using Passes = ClusterPasses<EditedRow<T>, kOneBlockPerSm, Launch>;

  // For `draw_token`.

  __device__ static RowEdits& edits() { return EditMemory::get().edits; }

  __device__ void ban(int32_t token) const {
    ban_token<BlockTeam>(this->launch.args.view, StepMemory::get().slot, token);
  }

  __device__ void end_bans() const {
    cluster_sync_all_memory();
    if (threadIdx.x == 0) {
      StepMemory::get().record.progress.has_passing_bans = true;
      edits().read_planes(this->launch.args.view);
    }
    __syncthreads();
  }

  __device__ static void free_ends() {
    __syncthreads();
    if (threadIdx.x == 0) edits().holds_ends = false;
    __syncthreads();
  }

  /// Sets `drawn` by `draw_token`.
  template <class Draw>
  __device__ static void draw_in_passes(const Launch& launch, const RowParams& params,
                                        const Draw& draw) {
    StepRow row{{launch}};
    const SampleResult drawn =
        draw_token(row, launch.args.view, StepMemory::get().record, params, draw);
    __syncthreads();
    if (threadIdx.x == 0) PassMemory::get().drawn = drawn;
    __syncthreads();
  }

  /// Stores the drawn token's log-probabilities, if the request asks for them.
  __device__ static void score(const Launch& launch) {
    if (PassMemory::get().drawn.token < 0 || StepMemory::get().record.request.logprobs < 0) return;
    read_row_to_score(launch);
    store_scores(launch.args);
  }

 private:
  /// A rank in the edited row needs no pass of its own.
  __device__ __noinline__ static void read_row_to_score(const Launch& launch) {
    const bool processed = launch.args.processed;
    const int top = StepMemory::get().record.request.logprobs;
    if (processed && top == 0) return;
    Passes::restart(launch, [&] {
      if (!processed) edits() = {};
    });
    RowScorer<EditedRow<T>>::template read_row<kOneBlockPerSm>(processed ? 0 : 1, top);
  }

  __device__ __noinline__ static void store_scores(const SamplerStepArgs& args) {
    const StepMemory& memory = StepMemory::get();
    const SampleResult& drawn = PassMemory::get().drawn;
    const int64_t b = memory.output_row;
    const int32_t token = drawn.token, top = memory.record.request.logprobs;
    if (args.processed && is_forced(memory.record, edits())) [[unlikely]] {
      if (cluster_rank() == 0) args.scores.store_certain<BlockTeam>(b, token, top);
      return;
    }
    RowScorer<EditedRow<T>> scorer;
    const float logit = args.processed
                            ? drawn.value
                            : to_float(static_cast<const T*>(PassMemory::get().logits)[token]);
    const Softmax softmax = args.processed ? drawn.kept : scorer.softmax();
    if (!softmax.has_tokens()) [[unlikely]] {
      if (cluster_rank() == 0) args.scores.store_nothing<BlockTeam>(b, softmax.best);
      return;
    }
    scorer.store_top_tokens(softmax, top, args.scores, b,
                            args.processed ? drawn.last_kept : kMaxSortKey);
    scorer.store_score(softmax, token, logit, args.scores, b);
  }
};

template <bool kFollowsText>
__device__ __noinline__ void commit_as(const SamplerStepArgs& args) {
  const StepMemory& memory = StepMemory::get();
  args.commit<BlockTeam, kFollowsText>(memory.output_row, memory.slot, memory.record,
                                       PassMemory::get().drawn.token);
}

/// Waits until no block reads another's memory, or the slot's. The first then records the token.
__device__ void commit(const SamplerStepArgs& args) {
  cluster_arrive();
  cluster_wait();
  __syncthreads();
  if (cluster_rank() != 0) return;
  StepMemory::get().record.request.follows_text ? commit_as<true>(args) : commit_as<false>(args);
}

}  // namespace
}  // namespace ngramops::detail

// The parts of a step that a cluster takes one row of logits through.
#pragma once

#include "sampling/gpu/row_passes.cuh"
#include "serving/gpu/top_k_step.cuh"
#include "serving/step.h"

namespace ngramops::detail {
namespace {

/// Edits wait for memory more than plain rows do, so they gain from a second block on each
/// multiprocessor as long as the rows still take one wave.
inline SliceGrid plan_step_grid(Stream stream, int64_t rows, const Matrix& logits) {
  SliceGrid grid = plan_selection(stream, rows, logits.width, logits.dtype);
  if (rows <= device_facts(stream).multiprocessors)
    grid = split_long_rows(stream, grid, logits.width, logits.dtype);
  return plan_step_slices(grid, logits.width, dtype_size(logits.dtype));
}

/// A kernel's arguments, and how it shares out the rows.
template <class Args>
struct StepPlan : WithOdds<Args> {
  StepPlan(const Args& args, Stream stream, uint32_t each = 1)
      : WithOdds<Args>(args, stream, args.slots.batch * each),
        grid(plan_step_grid(stream, args.slots.batch * each, args.logits)),
        clusters_a_request(each) {}

  template <auto Kernel, auto OneBlockPerSmKernel>
  void launch(Stream stream) const {
    launch_selection<Kernel, OneBlockPerSmKernel>(
        stream, *this, this->slots.batch * clusters_a_request, this->logits.dtype, grid);
  }

  SliceGrid grid;
  uint32_t clusters_a_request;
};

/// On an H100, two blocks of `step` come within a few bytes of the 164 KiB of shared memory above
/// which L1 shrinks: see kStepMaximaBytes.
struct StepMemory {
  SlotRecord record;
  int64_t slot, mask_row, output_row;
  Recorder recorder;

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

/// For one thread of each block.
__device__ void prefetch_lists(const SamplerView& view) {
  const StepMemory& memory = StepMemory::get();
  const SlotRecord& record = memory.record;
  const RequestLists lists = view.lists_of(record.request);
  constexpr int64_t kMostBytes = 1 << 16;
  const int64_t bytes =
      reinterpret_cast<char*>(lists.context_tokens) - reinterpret_cast<char*>(lists.biased);
  prefetch_share(view.list(memory.slot), 8 * round_up(record.progress.counted, 2));
  prefetch_share(lists.biased, min_of(bytes, +kMostBytes));
  if (record.request.has_dry && cluster_size() == 1)
    prefetch_share(view.history(memory.slot),
                   min_of<int64_t>(4 * record.progress.length, +kMostBytes));
}

/// Different warps each make one part of what the first pass needs. A barrier must follow.
///
/// The rows of a large batch push each other out of L2, so there the lists are asked for later.
/// The row follows `ahead` tokens that the slot has not recorded.
template <bool kOneBlockPerSm>
__device__ void load_request(const SamplerStepArgs& args, int32_t ahead = 0) {
  const StepMemory& memory = StepMemory::get();
  const SlotRecord& record = memory.record;
  const auto at_row = [&] {
    SlotRecord later = record;
    later.progress.length += ahead;
    return later;
  };
  if (threadIdx.x == kWarpSize) {
    EditMemory::get().edits =
        RowEdits::of(args.view, memory.slot, at_row(), args.bitmask, memory.mask_row);
  } else if (threadIdx.x == 2 * kWarpSize) {
    const RowParams params = args.params_of(at_row());
    SampleMemory::get().job.params = params,
    SampleMemory::get().plan = params.first_pass_plan(most_bounded_top_k());
  } else if (threadIdx.x == 3 * kWarpSize) {
    if (record.has_bans() || record.listed() > 0)
      prefetch_share(args.view.hidden(memory.slot), 4 * args.view.plane_words);
    if (args.bitmask.has(memory.mask_row)) {
      const TokenBits mask = args.bitmask.mask(memory.mask_row);
      prefetch_share(mask.words, 4 * min_of<uint32_t>(mask.count, args.view.plane_words));
    }
  } else if (kOneBlockPerSm && threadIdx.x == 4 * kWarpSize) {
    prefetch_lists(args.view);
  }
}

/// Whether `draw_token` would make just one pass, if that finds a token.
__device__ bool needs_one_pass(const SamplerStepArgs& args) {
  const SlotRecord& record = StepMemory::get().record;
  return !(record.request.reshapes | record.text.is_forced |
           (args.processed & (record.request.logprobs > 0)));
}

/// Once the record is whole. A barrier must come before `record_token`.
__device__ __noinline__ void open_recorder(const SamplerView& view) {
  StepMemory& memory = StepMemory::get();
  if (cluster_rank() == 0)
    memory.recorder.open<BlockTeam>(view, memory.slot, memory.record.request);
  warp_sync();
}

template <Upkeep kUpkeep>
__device__ __noinline__ Recorded record_apart(int32_t token) {
  StepMemory& memory = StepMemory::get();
  return memory.recorder.push<BlockTeam, kUpkeep>(memory.record, token);
}

/// For the first block. The rarer work is apart, or its spills would slow every request.
__device__ __forceinline__ Recorded record_token(int32_t token) {
  StepMemory& memory = StepMemory::get();
  const Upkeep upkeep = memory.record.upkeep();
  if (upkeep == Upkeep::kCounts)
    return memory.recorder.push<BlockTeam, Upkeep::kCounts>(memory.record, token);
  return upkeep == Upkeep::kStrings ? record_apart<Upkeep::kStrings>(token)
                                    : record_apart<Upkeep::kAll>(token);
}

/// `kPending` is TopKStep's.
template <class T, bool kOneBlockPerSm, class Launch, bool kPending = false>
struct StepRow : ClusterPasses<EditedRow<T>, kOneBlockPerSm, Launch> {
  using Passes = ClusterPasses<EditedRow<T>, kOneBlockPerSm, Launch>;
  using OnePass = TopKStep<T, kPending>;
  using Outcome = typename OnePass::Outcome;

  /// Once the histogram is clear. A barrier must follow.
  __device__ static void init(const Launch& launch) {
    Passes::init(launch);
    OnePass::init(Passes::source(PassMemory::get().logits, PassMemory::get().width), launch.grid);
  }

  /// After that, for a row that is plain.
  __device__ __forceinline__ static bool takes_top_k_step(const Launch& launch) {
    const Request& request = StepMemory::get().record.request;
    const bool scores_kept = launch.args.processed & (request.logprobs >= 0);
    return OnePass::kExists & OnePass::serves(request.params) & !scores_kept;
  }

  /// Draws the token and scores it. Unless the row `is_plain` and one pass finds a token,
  /// `draw_otherwise` draws it. With `kRecords` it also opens the recorder. `kInlinesScan` is as
  /// for `run_apart`.
  template <bool kRecords = true, bool kInlinesScan = false, class DrawOtherwise>
  __device__ __forceinline__ static Outcome draw_and_score(const Launch& launch, bool is_plain,
                                                           const DrawOtherwise& draw_otherwise) {
    const StepMemory& memory = StepMemory::get();
    const SampleResult& drawn = SampleMemory::get().drawn;
    const int32_t& top = memory.record.request.logprobs;
    // A large batch hides these reads behind its rows. A small one has idle warps after them.
    if (kRecords && (!kOneBlockPerSm || !is_plain)) open_recorder(launch.args.view);
    const Outcome outcome =
        is_plain ? draw_in_one_pass<kRecords, kInlinesScan>(launch) : Outcome::kScanned;
    if (outcome == Outcome::kScanned && (!is_plain || drawn.token < 0)) draw_otherwise();
    if (outcome == Outcome::kListed) {
      OnePass::store_scores(launch.args.scores, memory.output_row, top);
    } else if (top >= 0 && drawn.token >= 0) {
      // A rank in the edited row needs no pass of its own.
      if (!launch.args.processed || top > 0) read_row_to_score(launch);
      store_scores(launch.args);
    }
    return outcome;
  }

  /// Records that token, and stores the results.
  __device__ __forceinline__ static void commit(const Launch& launch, Outcome outcome) {
    // The commit must wait until no block reads the slot, which any other outcome has seen to.
    const bool waits_first = outcome == Outcome::kScanned;
    cluster_arrive();
    if (waits_first) cluster_wait(), __syncthreads();
    if (cluster_rank() == 0) {
      const StepMemory& memory = StepMemory::get();
      const int32_t& token = SampleMemory::get().drawn.token;
      const Recorded recorded = record_token(token);
      launch.args.template store_step<BlockTeam>(memory.output_row, memory.record, token, recorded);
    }
    if (!waits_first) cluster_wait();
  }

  // For `draw_token`.

  __device__ static RowEdits& edits() { return EditMemory::get().edits; }

  __device__ void ban(int32_t token) const {
    const StepMemory& memory = StepMemory::get();
    SlotView::of(this->launch.args.view, memory.slot, memory.record.request)
        .template ban<BlockTeam>(token);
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
    if (threadIdx.x == 0) SampleMemory::get().drawn = drawn;
    __syncthreads();
  }

 private:
  /// With kScanned, the general passes have set `drawn`.
  template <bool kRecords, bool kInlinesScan>
  __device__ __forceinline__ static Outcome draw_in_one_pass(const Launch& launch) {
    const Request& request = StepMemory::get().record.request;
    const auto open_late = [&launch] {
      if (kRecords && kOneBlockPerSm) open_recorder(launch.args.view);
    };
    const auto prefetch_late = [&] {
      if (!kOneBlockPerSm && threadIdx.x == kSelectThreads - 1) prefetch_lists(launch.args.view);
    };
    if constexpr (OnePass::kExists) {
      if (takes_top_k_step(launch)) [[likely]] {
        const Outcome outcome =
            OnePass::template run<kOneBlockPerSm>(request.logprobs, prefetch_late, open_late);
        if (outcome == Outcome::kScanned) [[unlikely]]
          open_late(), resume(launch);
        return outcome;
      }
    }
    open_late(), prefetch_late();
    return Passes::template run_apart<kInlinesScan>() ? Outcome::kDrawn : Outcome::kScanned;
  }

  __device__ __noinline__ static void resume(const Launch& launch) {
    Passes::restart(launch, [] {});
    Passes::resume();
  }

  __device__ __noinline__ static void read_row_to_score(const Launch& launch) {
    const bool processed = launch.args.processed;
    const int top = StepMemory::get().record.request.logprobs;
    Passes::restart(launch, [&] {
      if (!processed) edits() = {};
    });
    RowScorer<EditedRow<T>>::template read_row<kOneBlockPerSm>(processed ? 0 : 1, top);
  }

  __device__ __forceinline__ static void store_scores(const SamplerStepArgs& args) {
    const StepMemory& memory = StepMemory::get();
    const SampleResult& drawn = SampleMemory::get().drawn;
    const int64_t b = memory.output_row;
    const int32_t token = drawn.token, top = memory.record.request.logprobs;
    if (args.processed && is_forced(memory.record, edits())) [[unlikely]] {
      if (cluster_rank() == 0) args.scores.store_certain<BlockTeam>(b, token, top);
      return;
    }
    RowScorer<EditedRow<T>> scorer(!args.processed || top > 0);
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

}  // namespace
}  // namespace ngramops::detail

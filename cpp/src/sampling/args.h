// The checked arguments of the sampling kernels: where a row's request comes from, and where its
// choice goes.
#pragma once

#include "core/cuda/runtime.h"
#include "ngramops/top_p.h"
#include "sampling/random.h"
#include "sampling/rules.h"
#include "sampling/state_rules.h"

namespace ngramops::detail {

inline constexpr float kMaxTemperature = 1e30f;

/// All that one row takes from the arguments.
struct RowJob {
  Request request;
  int64_t row, slot, column;
  StateView::Snapshot seen;
  bool records;
};

struct SampleArgs {
  Matrix in;
  Goal goal = Goal::kToken;
  bool probabilities = false;
  bool clips = false;
  uint8_t caution = 1;  ///< See QuickDraw.
  bool steps = false;   ///< Parameters come from `state`, and the token is recorded there.
  Floats temperature = Floats::constant(1), top_p{}, min_p{};
  Ints top_k{};
  RandomView random{};
  Ints tokens{};
  Floats log_probs{}, kept_log_probs{};
  Matrix kept{};  ///< Filtered logits, or the ids of a sorted nucleus.
  Ints slots{}, record{};
  StateView state{};

  /// Whether `settle` reads memory that earlier work may be writing.
  NGRAMOPS_HOST_DEVICE bool settles_from_arrays() const {
    return steps | temperature.is_array | top_p.is_array | min_p.is_array | top_k.is_array();
  }

  // A job is filled in three parts, which a kernel gives to different warps. The last two need the
  // first, and only `settle` is needed to start reading the row.

  NGRAMOPS_HOST_DEVICE void settle(int64_t b, RowJob& job) const {
    job.row = job.slot = b, job.column = 0, job.request = {};
    int64_t k;
    float p, heat = 1, least = 0, factor = kLog2E;
    if (steps) {
      const int64_t slot = job.slot = slots[b];
      if (!state.has(slot)) return;
      k = state.top_k[slot], p = state.top_p.get(slot);
      job.column = state.next_column(slot);
    } else {
      // All are asked for before any is used, so that a GPU waits only once.
      k = top_k[b], p = top_p[b], heat = temperature[b], least = min_p[b];
      heat = clamp_to(heat, 0.0f, kMaxTemperature), least = clamp_to(least, 0.0f, 1.0f);
      factor = min_of(kLog2E / heat, 3e38f);
    }
    p = clamp_to(p, 0.0f, 1.0f);
    const bool greedy = heat == 0 || p == 0;
    job.request = {.live = job.column >= 0,
                   .valid = heat == heat && p == p && least == least && in.width > 0,
                   .probabilities = probabilities,
                   .cuts = p < 1 && !clips,
                   .goal = goal,
                   .top_k = greedy ? 1 : static_cast<int32_t>(k > 0 && k < in.width ? k : 0),
                   .temperature = greedy ? 1 : heat,
                   .min_p = least,
                   .factor = greedy ? kLog2E : factor,
                   .top_p = Fraction::of(p == p ? p : 1)};
  }

  NGRAMOPS_HOST_DEVICE void draw(int64_t b, RowJob& job) const {
    if (!job.request.live || goal == Goal::kKeptSet) return;
    const Fraction u = random.draw(b, job.slot, steps ? job.column : random.offsets[b]);
    job.request.u = clips && u.units != Request::kNoDraw ? u.times(job.request.top_p) : u;
  }

  NGRAMOPS_HOST_DEVICE void open_slot(int64_t b, RowJob& job) const {
    if (steps && job.request.live) job.seen = state.snapshot(job.slot);
    job.records = steps && job.request.live && record[b] != 0;
  }

  NGRAMOPS_HOST_DEVICE RowJob job(int64_t b) const {
    RowJob whole{};
    settle(b, whole);
    draw(b, whole);
    open_slot(b, whole);
    return whole;
  }

  /// All of `finish` for Goal::kToken.
  NGRAMOPS_HOST_DEVICE void store_token(int64_t b, const RowJob& job, int32_t token,
                                        float value) const {
    tokens.set(b, token);
    if (!job.records) return;
    const bool drawn = token >= 0;
    state.record(job.slot, job.column, job.seen, token,
                 drawn ? static_cast<float>(natural_log(value)) : 0);
    if (drawn) state.top_p.set(job.slot, job.seen.top_p_after(token));
  }

  /// Stores all but the kept set. One thread calls it.
  NGRAMOPS_HOST_DEVICE void finish(int64_t b, const RowJob& job, const Choice& choice) const {
    if (goal == Goal::kKeptSet) return;
    store_token(b, job, choice.token, choice.value);
    if (goal != Goal::kTokenAndLogProbs) [[likely]]
      return;
    log_probs.set(b, choice.log_prob);
    kept_log_probs.set(b, choice.kept_log_prob);
  }
};

void run_cpu(const SampleArgs& args);
void run_cuda(const SampleArgs& args, cuda::Stream stream);

}  // namespace ngramops::detail

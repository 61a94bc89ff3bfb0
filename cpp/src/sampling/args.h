// The checked arguments of the sampling kernels: where a row's parameters come from, and where its
// result goes.
#pragma once

#include "core/gpu/runtime.h"
#include "ngramops/top_p.h"
#include "sampling/random.h"
#include "sampling/state/step.h"
#include "sampling/state_machine.h"
#include "selection/row_maximum.h"

namespace ngramops::detail {

/// All that one row takes from the arguments.
struct RowJob {
  RowParams params;
  int64_t row;
  StepArgs::Row step;
};

/// Each Goal has its own.
struct SampleOutputs {
  Ints tokens{};
  Floats log_probs{}, kept_log_probs{};
  Matrix kept_logits{};
};

struct SampleArgs {
  Matrix in;
  Goal goal = Goal::kToken;
  bool probabilities = false;
  bool clips = false;
  bool steps = false;  ///< `step` takes the place of `filters`.
  FilterArgs filters{};
  RandomView random{};
  SampleOutputs out{};
  StepArgs step{};
  FaultLog log{};

  NGRAMOPS_HOST_DEVICE void prefetch_params(int64_t b) const {
    if (!steps) return filters.prefetch_row(b);
    if (!step.slots.is_array()) step.state.prefetch_slot(b);
  }

  // A job is filled in three parts, which a kernel gives to different warps. The last two need the
  // first, and only `load_params` is needed to start reading the row.

  /// It calls `wait()` just before it reads memory that earlier work may be writing.
  template <class Wait>
  NGRAMOPS_HOST_DEVICE void load_params(int64_t b, RowJob& job, const Wait& wait) const {
    job.row = job.step.slot = b, job.step.column = steps ? -1 : 0, job.params = {};
    int64_t k;
    float given_p, given_t = 1, given_least = 0;
    if (steps) {
      if (step.slots.is_array()) wait();
      const int64_t slot = job.step.slot = step.slots[b];
      if (!step.state.has(slot)) return;
      wait();
      k = step.state.top_k.index(slot), given_p = step.state.top_p.get(slot);
      job.step.column = step.state.next_column(slot);
    } else {
      if (filters.has_arrays()) wait();
      // All are asked for before any is used, so that a GPU waits only once.
      k = filters.top_k[b], given_p = filters.top_p[b];
      given_t = filters.temperature[b], given_least = filters.min_p[b];
    }
    const float p = clamp_to(given_p, 0.0f, 1.0f), least = clamp_to(given_least, 0.0f, 1.0f);
    const float t = clamp_to(given_t, 0.0f, FilterArgs::kMaxTemperature);
    const float factor = steps ? kLog2E : factor_at(t);
    const bool strict = log.enabled();
    const bool valid = strict ? (t == given_t) & (p == given_p) & (least == given_least)
                              : (t == t) & (p == p) & (least == least);
    const bool greedy = t == 0 || p == 0;
    job.params = {.live = job.step.column >= 0,
                  .valid = valid && in.width > 0,
                  .strict = strict,
                  .probabilities = probabilities,
                  .cuts = p < 1 && !clips,
                  .goal = goal,
                  .top_k = greedy ? 1 : static_cast<int32_t>(k > 0 && k < in.width ? k : 0),
                  .temperature = greedy ? 1 : t,
                  .min_p = least,
                  .factor = greedy ? kLog2E : factor,
                  .top_p = Fraction::of(p == p ? p : 1)};
  }

  NGRAMOPS_HOST_DEVICE void load_params(int64_t b, RowJob& job) const {
    load_params(b, job, [] {});
  }

  NGRAMOPS_HOST_DEVICE void draw(int64_t b, RowJob& job) const {
    if (!job.params.live || goal == Goal::kKeptSet) return;
    const bool counts = steps && random.seeded && !random.seeds.is_array();
    const Fraction u =
        random.draw(b, job.step.slot, steps ? job.step.column : random.offsets[b],
                    counts ? step.state.request_counts[job.step.slot] : 0, job.params.strict);
    job.params.u = clips && u.units != RowParams::kNoDraw ? u.times(job.params.top_p) : u;
  }

  NGRAMOPS_HOST_DEVICE void load_slot(int64_t b, RowJob& job) const {
    job.step.records = false;
    if (steps) step.load(b, job.step);
  }

  NGRAMOPS_HOST_DEVICE RowJob job(int64_t b) const {
    RowJob whole{};
    load_params(b, whole);
    draw(b, whole);
    load_slot(b, whole);
    return whole;
  }

  /// The row's parameters after top-n-sigma. `count_within(sigmas)` reads the row.
  template <class Count>
  NGRAMOPS_TEAM RowParams limit_by_sigmas(int64_t b, RowParams params,
                                          const Count& count_within) const {
    const float given = filters.top_n_sigma[b];
    const float sigmas = clamp_to(given, FilterArgs::kMinSigmas, FilterArgs::kMaxSigmas);
    params.valid &= sigmas == (params.strict ? given : sigmas);
    if (params.reads_row() && !params.is_greedy() && sigmas > 0)
      params.limit_top_k(count_within(sigmas));
    return params;
  }

  /// All of `finish` for Goal::kToken.
  NGRAMOPS_HOST_DEVICE void store_token(int64_t b, const RowJob& job, int32_t token,
                                        float value) const {
    out.tokens.set(b, token);
    if (job.step.records) step.store(job.step, token, value);
  }

  /// Stores all but the kept set. One thread calls it.
  NGRAMOPS_HOST_DEVICE void finish(int64_t b, const RowJob& job, const SampleResult& result) const {
    if (result.token < 0 && log.enabled()) [[unlikely]]
      report_fault(b, result.value);
    if (goal == Goal::kKeptSet) return;
    store_token(b, job, result.token, result.value);
    if (goal != Goal::kTokenAndLogProbs) [[likely]]
      return;
    out.log_probs.set(b, result.log_prob);
    out.kept_log_probs.set(b, result.kept_log_prob);
  }

  NGRAMOPS_HOST_DEVICE bool is_live(int64_t b) const { return !steps || step.is_live(b); }

  /// Why row `b` can have no token. `best` is its largest value, or 0 if it was not read.
  NGRAMOPS_HOST_DEVICE Fault fault(int64_t b, float best) const {
    Fault found;
    if (steps) step.validate(b, found);
    if (!is_live(b)) return found;
    filters.validate(b, found);
    found.require_real("uniform", b, random.uniform[b], 0, 1);
    if (probabilities && is_misscaled(best))
      found.require_real("probs", b, best, kMinTopProbability, 1, Fault::Kind::kProbabilities);
    return found;
  }

  NGRAMOPS_COLD void report_fault(int64_t b, float best) const { log.report(fault(b, best)); }
};

/// The rule for `check_values`.
struct SampleFaults {
  SampleArgs args;

  template <class Team>
  NGRAMOPS_TEAM Fault fault(int64_t b) const {
    return args.fault(b,
                      args.probabilities && args.is_live(b) ? row_maximum(Team{}, args.in, b) : 0);
  }
};

void run_cpu(const SampleArgs& args);
void run_cuda(const SampleArgs& args, cuda::Stream stream);

}  // namespace ngramops::detail

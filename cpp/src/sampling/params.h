// What sampling asks of one row, and what comes back.
#pragma once

#include "core/checks/faults.h"
#include "core/views.h"
#include "sampling/softmax.h"
#include "selection/search.h"

namespace ngramops::detail {

enum class Goal : uint8_t { kKeptSet, kToken, kTokenAndLogProbs };

/// The limits of a row's largest probability. Below, weights in units of 2^-40 would miss the
/// promised precision; above, they would be clamped by more than a rounding error.
inline constexpr float kMinTopProbability = 0x1p-26f, kMaxProbability = 1 + 0x1p-16f;

/// A row with a NaN or nothing positive has no token, and that is no fault.
NGRAMOPS_HOST_DEVICE bool is_misscaled(float top_probability) {
  return (top_probability > kMaxProbability) |
         ((top_probability > 0) & (top_probability < kMinTopProbability));
}

/// The caller's filters: numbers, or arrays with an entry for each row.
struct FilterArgs {
  static constexpr float kMaxTemperature = 1e30f;
  static constexpr float kMinSigmas = -1, kMaxSigmas = 1e30f;  ///< llama.cpp's -1 means "off".

  Floats temperature = Floats::constant(1), top_p{}, min_p{};
  Ints top_k{};
  Floats top_n_sigma{};

  NGRAMOPS_HOST_DEVICE bool has_sigmas() const {
    return top_n_sigma.is_array | (top_n_sigma.number > 0);
  }

  /// Of those that a row's first pass needs.
  NGRAMOPS_HOST_DEVICE bool has_arrays() const {
    return temperature.is_array | top_p.is_array | min_p.is_array | top_k.is_array();
  }

  NGRAMOPS_HOST_DEVICE void prefetch_row(int64_t b) const {
    temperature.prefetch_entry(b), top_k.prefetch_entry(b);
    top_p.prefetch_entry(b), min_p.prefetch_entry(b);
  }

  NGRAMOPS_HOST_DEVICE void validate(int64_t b, Fault& fault) const {
    fault.require_real("temperature", b, temperature[b], 0, kMaxTemperature);
    fault.require_real("top_p", b, top_p[b], 0, 1);
    fault.require_real("min_p", b, min_p[b], 0, 1);
    fault.require_real("top_n_sigma", b, top_n_sigma[b], kMinSigmas, kMaxSigmas);
  }
};

/// One row's parameters, in range. A `top_k` of 1 stands for every way of being greedy.
struct RowParams {
  static constexpr uint64_t kNoDraw = ~uint64_t{0};

  bool live;    ///< Otherwise the row is not read, and changes no state.
  bool valid;   ///< No parameter is NaN, or out of range if `strict`.
  bool strict;  ///< A bad value gives no token. Otherwise it is clamped.
  bool probabilities;
  bool cuts;  ///< Top-p drops tokens before the draw.
  Goal goal;
  int32_t top_k;  ///< 0: all.
  float temperature, min_p;
  float factor;  ///< Binning::factor at that temperature.
  Fraction top_p;
  Fraction u;  ///< The draw's share of the kept weight; kNoDraw for a NaN.

  NGRAMOPS_HOST_DEVICE bool reads_row() const { return live && valid; }

  NGRAMOPS_HOST_DEVICE bool is_greedy() const { return top_k == 1; }

  NGRAMOPS_HOST_DEVICE RowParams for_kept_set() const {
    RowParams filter = *this;
    filter.goal = Goal::kKeptSet;
    return filter;
  }

  NGRAMOPS_HOST_DEVICE bool has_filters() const { return (top_k > 0) | cuts | (min_p > 0); }
  NGRAMOPS_HOST_DEVICE void drop_top_p() { top_p = Fraction::of(1), cuts = false; }

  /// Keeps no more tokens than that, unless it is 0.
  NGRAMOPS_HOST_DEVICE void limit_top_k(int32_t count) {
    if (count > 0 && (top_k == 0 || count < top_k)) top_k = count;
  }

  NGRAMOPS_HOST_DEVICE bool refuses(float best) const {
    return strict & probabilities & is_misscaled(best);
  }

  /// Just a token is wanted, and only top-p limits it.
  NGRAMOPS_HOST_DEVICE bool is_top_p_only() const {
    return (goal == Goal::kToken) & (top_k == 0) & (min_p == 0) & (u.units != kNoDraw);
  }

  /// Just the kept set is wanted, and only top-p limits it.
  NGRAMOPS_HOST_DEVICE bool is_cut_only() const {
    return (goal == Goal::kKeptSet) & (top_k == 0) & (min_p == 0) & cuts;
  }

  NGRAMOPS_HOST_DEVICE bool starts_with_top_k() const {
    return top_k > 0 && goal != Goal::kTokenAndLogProbs;
  }

  /// A top-k above `most_bounded` gets a histogram too.
  NGRAMOPS_HOST_DEVICE FirstPassPlan first_pass_plan(int32_t most_bounded = INT32_MAX) const {
    const bool bins_row = top_k == 0 ? cuts || (goal != Goal::kKeptSet && min_p == 0)
                                     : top_k > most_bounded && !probabilities;
    return {probabilities, goal == Goal::kTokenAndLogProbs ? kLog2E : bins_row ? factor : 0, top_k};
  }
};

struct SampleResult {
  int32_t token = -1;
  float value = 0;  ///< The token's. Without one, the row's best, if it was read.
  float log_prob = kNaN, kept_log_prob = kNaN;
  bool keeps_any = false;
  uint8_t sorted = 0;  ///< If not 0, a GPU's sorted top k has that many tokens as far as this one.
  SortKey last_kept = 0;  ///< Exact only for Goal::kKeptSet.
  /// What the token was drawn from. Only its `best` is set without Goal::kTokenAndLogProbs.
  Softmax kept{};
};

template <class Row>
NGRAMOPS_TEAM SampleResult token_at(const Row& row, SortKey sort_key) {
  const auto codec = row.codec();
  return {row.id(codec.position(sort_key)), codec.value(sort_key), kNaN, kNaN, true, 0, sort_key};
}

}  // namespace ngramops::detail

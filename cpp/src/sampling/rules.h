// Which tokens a row keeps and which one it draws, over either back end's row class.
#pragma once

#include "sampling/logarithm.h"
#include "selection/search.h"

namespace ngramops::detail {

enum class Goal : uint8_t { kKeptSet, kToken, kTokenAndLogProbs };

/// One row's parameters, in range. A `top_k` of 1 stands for every way of being greedy.
struct Request {
  bool live;   ///< Otherwise the row is not read, and changes no state.
  bool valid;  ///< No parameter is NaN.
  bool probabilities;
  bool clips;
  Goal goal;
  int32_t top_k;  ///< 0: all.
  float temperature, top_p, min_p;
  Fraction u;
  int64_t slot;

  NGRAMOPS_HOST_DEVICE float factor() const { return min_of(kLog2E / temperature, 3e38f); }
  NGRAMOPS_HOST_DEVICE bool cuts() const { return top_p < 1 && !clips; }

  NGRAMOPS_HOST_DEVICE SurveyPlan survey_plan() const {
    const bool weighs_all = top_k == 0 && (cuts() || (goal != Goal::kKeptSet && min_p == 0));
    return {probabilities,
            goal == Goal::kTokenAndLogProbs ? kLog2E
            : weighs_all                    ? factor()
                                            : 0,
            top_k};
  }

  /// The running weight at which the draw falls. When it clips, `kept` is the weight before top-p.
  NGRAMOPS_HOST_DEVICE Weight draw_target(Weight kept) const {
    const Fraction p = clips ? Fraction::of(top_p) : Fraction{1, 0};
    return u.share_of(kept * p.numerator, p.shift);
  }
};

struct Choice {
  int32_t token = -1;
  float value = 0;  ///< The token's.
  float log_prob = kNaN, kept_log_prob = kNaN;
  bool keeps_any = false;
  Rank last_kept = 0;  ///< Exact only for Goal::kKeptSet.
};

/// The log of a total weight, in units of the best token's.
NGRAMOPS_HOST_DEVICE double log_of_total(const Scale& scale, float best, Weight total) {
  const Level level = scale.level(best);
  return natural_log(to_double(total) / to_double(scale.weight(level.bin, level.mantissa)));
}

/// The ranks of the bins from `high` down to `low`.
template <class Row>
NGRAMOPS_TEAM RankRange ranks_of_bins(const Row& row, uint32_t high, uint32_t low, float best,
                                      Rank limit) {
  const RankRange range = row.ranking().covering(row.scale().values(high, low));
  return {max_of(range.first, row.ranking().first_with(best)), min_of(range.last, limit)};
}

/// Where the draw can fall, given that the top-p cut is the token of `cut` that reaches `target`.
template <class Row>
NGRAMOPS_TEAM RankRange foresee_draw(const Row& row, const Request& request, const Spot& cut,
                                     Weight target, float best, Rank limit) {
  const uint32_t least = row.scale().least_mantissa(cut.bin);
  const Weight most = min_of(target + row.scale().weight(cut.bin, least + least / 32 + 1),
                             cut.before + row.scale().weight(cut.bin, cut.mantissas));
  const uint32_t high = row.spot(max_of<Weight>(request.draw_target(target), 1)).bin;
  const uint32_t low = row.spot(max_of<Weight>(request.draw_target(most), 1)).bin;
  return ranks_of_bins(row, high, low, best, limit);
}

/// Top-k, top-p and the draw are each a weighing and then a search. They are steps of a loop so
/// that a kernel holds one copy of those two.
template <class Row>
NGRAMOPS_TEAM Choice choose(Row& row, const Request& request) {
  enum Step { kTopK, kTopP, kDraw };
  if (!request.live || !request.valid) return {};
  const SurveyPlan plan = request.survey_plan();
  const float best = row.survey(plan);
  if (!(best > plan.floor())) return {};
  const auto ranking = row.ranking();
  const bool draws = request.goal != Goal::kKeptSet;
  const bool with_log_probs = request.goal == Goal::kTokenAndLogProbs;
  const int32_t top_k = plan.probabilities && best < kLeastProbability ? 1 : request.top_k;

  Rank limit = ranking.last_above(plan.floor());  // Of the ranks that are weighed.
  Rank last = limit;                              // Of the latest search.
  Weight kept = ~Weight{0};
  double log_total = 0, log_kept = 0;
  NGRAMOPS_NO_UNROLL
  for (int step = kTopK; step <= (top_k == 1 ? kTopK : kDraw); ++step) {
    if (step == kDraw && request.min_p > 0) {
      const Rank floor =
          ranking.last_at_least(best + request.temperature * natural_log(request.min_p));
      if (floor < last) limit = last = floor;
    }
    const bool weighs = step == kTopK ? with_log_probs : step == kTopP ? request.cuts() : draws;
    if (weighs) {
      const Weight total = row.weigh(step == kTopK ? kLog2E : request.factor(), limit);
      if (step != kTopK) kept = min_of(kept, total);
      if (with_log_probs && step != kTopP) {
        (step == kTopK ? log_total : log_kept) =
            log_of_total(row.scale(), best, step == kTopK ? total : kept);
      }
    }
    if (step == kTopK ? top_k == 0 : !weighs) continue;

    Search search{{row.candidates().first, min_of(row.candidates().last, limit)}, uint64_t(top_k)};
    Spot spot{};
    if (step != kTopK) {
      const Weight target = max_of<Weight>(
          step == kTopP ? Fraction::of(request.top_p).share_of(kept) : request.draw_target(kept),
          1);
      spot = row.spot(target);
      if (step == kTopP && draws && spot.mantissas < 2 * row.scale().least_mantissa(spot.bin)) {
        // The bin holds one token, and the draw needs only its weight.
        kept = spot.before + row.scale().weight(spot.bin, spot.mantissas);
        continue;
      }
      search = {ranks_of_bins(row, spot.bin, spot.bin, best, limit),
                row.scale().mantissas_for(spot.bin, target - spot.before),
                static_cast<int>(spot.bin)};
      if (step == kTopP && draws)
        search.next = foresee_draw(row, request, spot, target, best, limit);
    }
    const Located found = row.locate(search);
    last = found.rank;
    if (step == kTopK) limit = last;
    if (step == kTopP) kept = spot.before + row.scale().weight(spot.bin, found.through);
  }

  Choice choice{row.id(ranking.position(last)), ranking.value(last), kNaN, kNaN, true, last};
  if (with_log_probs) {
    const double gap = choice.value == best ? 0 : static_cast<double>(choice.value) - best;
    choice.log_prob = static_cast<float>(gap - log_total);
    choice.kept_log_prob = static_cast<float>(gap / request.temperature - log_kept);
  }
  return choice;
}

}  // namespace ngramops::detail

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
  float factor;  ///< Scale::factor at that temperature.
  Fraction u;
  int64_t slot;

  NGRAMOPS_HOST_DEVICE bool reads_row() const { return live && valid; }
  NGRAMOPS_HOST_DEVICE bool cuts() const { return top_p < 1 && !clips; }

  NGRAMOPS_HOST_DEVICE SurveyPlan survey_plan() const {
    const bool weighs_all = top_k == 0 && (cuts() || (goal != Goal::kKeptSet && min_p == 0));
    return {probabilities,
            goal == Goal::kTokenAndLogProbs ? kLog2E
            : weighs_all                    ? factor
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

/// Takes a row through top-k, top-p and the draw, each of which is a weighing and then a search.
///
/// It asks its caller for those two, rather than calling them, so that on a GPU one warp runs this
/// code and the whole cluster does only the work that is parallel:
///
///     while ((task = chooser.advance(row, request, found)) != Task::kNone)
///       task == Task::kWeigh ? row.weigh(...) : found = row.locate(...);
class Chooser {
 public:
  enum class Task : uint8_t { kNone, kWeigh, kLocate };

  Chooser() = default;

  template <class Row>
  NGRAMOPS_TEAM Chooser(const Row& row, const Request& request, const Survey& survey)
      : scale_(survey.scale), best_(survey.best), top_k_(request.top_k) {
    const float floor = request.survey_plan().floor();
    if (request.probabilities && best_ < kLeastProbability) top_k_ = 1;
    weighed_ = {row.ranking().first_with(best_), row.ranking().last_above(floor)};
    limit_ = last_ = weighed_.last;
    search_ = {survey.candidates.within(weighed_), static_cast<uint64_t>(top_k_)};
    step_ = best_ > floor ? kTopK : kNoChoice;
  }

  NGRAMOPS_HOST_DEVICE Task task() const { return task_; }
  NGRAMOPS_HOST_DEVICE const Scale& scale() const { return scale_; }
  NGRAMOPS_HOST_DEVICE RankRange to_weigh() const { return weighed_; }
  NGRAMOPS_HOST_DEVICE const Search& search() const { return search_; }

  /// Goes on to the next task. `found` is the result of the last one, if that was a search.
  template <class Row>
  NGRAMOPS_TEAM Task advance(Row& row, const Request& request, Located found) {
    if (task_ == Task::kLocate) {
      last_ = found.rank;
      if (step_ == kTopK) limit_ = last_;
      if (step_ == kTopP) kept_ = before_ + scale_.weight(search_.bin, found.through);
      ++step_;
    }
    task_ = Task::kNone;
    NGRAMOPS_NO_UNROLL
    for (; step_ <= (top_k_ == 1 ? kTopK : kDraw); ++step_) {
      if ((task_ = take_step(row, request)) != Task::kNone) break;
    }
    return task_;
  }

  /// Once there is no task left.
  template <class Row>
  NGRAMOPS_TEAM Choice choice(const Row& row, const Request& request) const {
    if (step_ == kNoChoice) return {};
    const float value = row.ranking().value(last_);
    Choice made{row.id(row.ranking().position(last_)), value, kNaN, kNaN, true, last_};
    if (request.goal == Goal::kTokenAndLogProbs) {
      const double gap = value == best_ ? 0 : static_cast<double>(value) - best_;
      made.log_prob = static_cast<float>(gap - log_total_);
      made.kept_log_prob = static_cast<float>(gap / request.temperature - log_kept_);
    }
    return made;
  }

 private:
  enum Step { kTopK, kTopP, kDraw, kNoChoice = 8 };

  /// After a weighing that it has asked for, a step starts over.
  template <class Row>
  NGRAMOPS_TEAM Task take_step(Row& row, const Request& request) {
    const bool draws = request.goal != Goal::kKeptSet;
    const bool with_log_probs = request.goal == Goal::kTokenAndLogProbs;
    if (step_ == kDraw && request.min_p > 0) {
      const Rank floor = row.ranking().last_at_least(best_ + request.temperature * natural_log(request.min_p));
      if (floor < last_) limit_ = last_ = floor;
    }
    const bool weighs = step_ == kTopK ? with_log_probs : step_ == kTopP ? request.cuts() : draws;
    if (weighs) {
      const float factor = step_ == kTopK ? kLog2E : request.factor;
      if (factor != scale_.factor || limit_ != weighed_.last) {
        scale_ = Scale::around(best_, factor, request.probabilities);
        weighed_.last = limit_;
        return Task::kWeigh;
      }
      const Weight total = row.total(scale_);
      if (step_ != kTopK) kept_ = min_of(kept_, total);
      if (with_log_probs && step_ != kTopP) {
        const double log = log_in_best(step_ == kTopK ? total : kept_);
        step_ == kTopK ? log_total_ = log : log_kept_ = log;
      }
    }
    if (step_ == kTopK) return top_k_ > 0 ? Task::kLocate : Task::kNone;
    if (!weighs) return Task::kNone;

    const Weight target = step_ == kTopP ? Fraction::of(request.top_p).share_of(kept_) : request.draw_target(kept_);
    const Spot spot = row.spot(scale_, max_of<Weight>(target, 1));
    const bool draw_follows = step_ == kTopP && draws;
    if (draw_follows && spot.mantissas < 2 * scale_.least_mantissa(spot.bin)) {
      // The bin holds one token, and the draw needs only its weight.
      kept_ = spot.before + scale_.weight(spot.bin, spot.mantissas);
      return Task::kNone;
    }
    before_ = spot.before;
    search_ = {ranks_of_bins(row, spot.bin, spot.bin),
               max_of<uint64_t>(scale_.mantissas_for(spot.bin, target - spot.before), 1),
               static_cast<int>(spot.bin)};
    // After top-k the few ranks in question are already at hand.
    if (draw_follows && top_k_ == 0) search_.next = foresee_draw(row, request, spot, target);
    return Task::kLocate;
  }

  /// The log of a weight, in units of the best token's.
  NGRAMOPS_HOST_DEVICE double log_in_best(Weight weight) const {
    const Level level = scale_.level(best_);
    return natural_log(to_double(weight) / to_double(scale_.weight(level.bin, level.mantissa)));
  }

  template <class Row>
  NGRAMOPS_TEAM RankRange ranks_of_bins(const Row& row, uint32_t high, uint32_t low) const {
    return row.ranking().covering(scale_.values(high, low)).within(weighed_);
  }

  /// Where the draw can fall, given that the top-p cut is the token of `cut` that reaches `target`.
  template <class Row>
  NGRAMOPS_TEAM RankRange foresee_draw(const Row& row, const Request& request, const Spot& cut,
                                       Weight target) const {
    const uint32_t least = scale_.least_mantissa(cut.bin);
    const Weight most = min_of(target + scale_.weight(cut.bin, least + least / 32 + 1),
                               cut.before + scale_.weight(cut.bin, cut.mantissas));
    const Spot first = row.spot(scale_, max_of<Weight>(request.draw_target(target), 1));
    const Weight furthest = request.draw_target(most);
    const bool same = furthest <= first.before + scale_.weight(first.bin, first.mantissas);
    return ranks_of_bins(row, first.bin, same ? first.bin : row.spot(scale_, furthest).bin);
  }

  Weight kept_ = ~Weight{0};
  Weight before_ = 0;  ///< Of the bins above the one being searched.
  RankRange weighed_;
  Rank limit_ = 0;  ///< The last that top-k and min-p keep.
  Rank last_ = 0;   ///< From the latest search.
  Search search_{};
  double log_total_ = 0, log_kept_ = 0;
  Scale scale_;
  float best_ = 0;
  int32_t top_k_ = 0;
  int step_ = kNoChoice;
  Task task_ = Task::kNone;
};

}  // namespace ngramops::detail

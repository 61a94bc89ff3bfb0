// Which tokens a row keeps and which one it draws, over either back end's row class.
#pragma once

#include <cstddef>

#include "sampling/logarithm.h"
#include "sampling/request.h"
#include "selection/bins.h"

namespace ngramops::detail {

/// Fills in the running weights of the shortlist's first `count` ranks, and returns the last.
template <class Row>
NGRAMOPS_TEAM Weight weigh_shortlist(Row& row, const Scale& scale, int count) {
  using Team = typename Row::Team;
  Shortlist& list = row.shortlist();
  Weight total = 0;
  NGRAMOPS_NO_UNROLL
  for (int i = Team::rank(); i - Team::rank() < count; i += Team::size()) {
    const Weight own = i < count ? scale.weight(row.ranking().value(list.ranks[i])) : 0;
    Weight all;
    const Weight before = Team::sum_before(own, all);
    if (i < count) list.running[i] = total + before + own;
    total += all;
  }
  Team::sync();
  return total;
}

/// Takes a row through top-k, top-p and the draw, each of which is a weighing and then a search.
///
/// It asks its caller for those two as tasks, rather than calling them, so that on a GPU one warp
/// runs this code and the whole cluster does only the work that is parallel.
class Chooser {
 public:
  enum class Task : uint8_t {
    kNone,
    kWeigh,
    kLocate,
    kPluck,  ///< The last search, and just one element measures anything: pass it to `choice`.
  };

  Chooser() = default;

  template <class Row>
  NGRAMOPS_TEAM Chooser(const Row& row, const Request& request, const Survey& survey)
      : scale_(survey.scale), best_(survey.best), top_k_(request.top_k) {
    const float floor = request.survey_plan().floor();
    if (request.probabilities && best_ < kLeastProbability) top_k_ = 1;
    weighed_ = {survey.candidates.first, row.ranking().last_above(floor)};
    limit_ = last_ = weighed_.last;
    if (request.min_p > 0) [[unlikely]]
      floor_ =
          row.ranking().last_at_least(best_ + request.temperature * natural_log(request.min_p));
    search_ = {survey.candidates.within(weighed_), static_cast<uint64_t>(top_k_)};
    step_ = !(best_ > floor) || request.refuses(best_) || request.u.units == Request::kNoDraw
                ? kNoChoice
            : top_k_ > 0 || request.goal == Goal::kTokenAndLogProbs ? kTopK
            : request.cuts                                          ? kTopP
                                                                    : kDraw;
    if (step_ == kTopK && request.starts_with_top_k()) task_ = Task::kLocate;
  }

  NGRAMOPS_HOST_DEVICE Task task() const { return task_; }
  NGRAMOPS_HOST_DEVICE const Scale& scale() const { return scale_; }
  NGRAMOPS_HOST_DEVICE RankRange to_weigh() const { return weighed_; }
  /// Whether that weighing is the last one again, less some ranks at its end.
  NGRAMOPS_HOST_DEVICE bool trims() const { return trims_; }
  NGRAMOPS_HOST_DEVICE const Search& search() const {
    static_assert(offsetof(Chooser, search_) == 0, "it must be aligned as the chooser is");
    return search_;
  }
  NGRAMOPS_HOST_DEVICE Rank last() const { return last_; }

  /// Before the first task: whether there is a token to choose, and no top-k.
  NGRAMOPS_HOST_DEVICE bool starts_by_weight() const { return step_ == kTopP || step_ == kDraw; }

  /// Whether the result of the current search is the drawn token.
  NGRAMOPS_HOST_DEVICE bool is_drawing() const { return step_ == kDraw; }

  /// Goes on to the next task, which is also the first unless the request starts with top-k.
  /// `found` is the result of the last one, if that was a search, and not the drawn token.
  template <class Row>
  NGRAMOPS_TEAM Task advance(Row& row, const Request& request, const Located& found) {
    if (task_ == Task::kLocate) {
      last_ = found.rank;
      if (step_ == kTopP) kept_ = spot_.through(found.through);
      if (step_ == kTopK) {
        limit_ = last_;
        if (top_k_ > 1 && top_k_ <= kShortlist) {
          if (!found.listed && search_.mass == 0) {
            search_.range.last = found.rank;
            search_.mass = top_k_;
            return task_;
          }
          if (found.listed && found.through > 0)
            choose_from_shortlist(row, request, static_cast<int>(found.through));
        }
        if (top_k_ <= kShortlist) step_ = kDraw;
      }
      ++step_;
    }
    return proceed(row, request);
  }

  /// `rank` is the drawn or plucked token's, or else `last()` once there is no task left.
  template <class Row>
  NGRAMOPS_TEAM Choice choice(const Row& row, const Request& request, Rank rank) const {
    if (step_ == kNoChoice) return {.value = best_};
    const float value = row.ranking().value(rank);
    Choice made{row.id(row.ranking().position(rank)), value, kNaN, kNaN, true, rank};
    if (request.goal == Goal::kTokenAndLogProbs) [[unlikely]] {
      const double gap = value == best_ ? 0 : static_cast<double>(value) - best_;
      made.log_prob = static_cast<float>(gap - natural_log(total_in_best_));
      made.kept_log_prob =
          static_cast<float>(gap / request.temperature - natural_log(kept_in_best_));
    }
    return made;
  }

 private:
  enum Step { kTopK, kTopP, kDraw, kNoChoice = 8 };

  /// Takes steps until one has a task. Each is compiled on its own, because a lone warp spends
  /// most of its time on branches.
  template <class Row>
  NGRAMOPS_TEAM Task proceed(Row& row, const Request& request) {
    task_ = Task::kNone;
    static_cast<void>(stops_at<kTopK>(row, request) || stops_at<kTopP>(row, request) ||
                      stops_at<kDraw>(row, request));
    return task_;
  }

  template <Step kStep, class Row>
  NGRAMOPS_TEAM bool stops_at(Row& row, const Request& request) {
    if (step_ != kStep) return false;
    const Task task = take_step<kStep>(row, request);
    if (task == Task::kNone) step_ = kStep + 1;
    return (task_ = task) != Task::kNone;
  }

  /// After a weighing that it has asked for, a step starts over.
  template <Step kStep, class Row>
  NGRAMOPS_TEAM Task take_step(Row& row, const Request& request) {
    const bool with_log_probs = request.goal == Goal::kTokenAndLogProbs;
    if (kStep == kDraw && floor_ < last_) limit_ = last_ = floor_;
    const bool weighs = kStep == kTopK   ? with_log_probs
                        : kStep == kTopP ? request.cuts
                                         : request.goal != Goal::kKeptSet;
    if (weighs) {
      const float factor = kStep == kTopK ? kLog2E : request.factor;
      if ((factor != scale_.factor) | (limit_ != weighed_.last)) [[unlikely]] {
        trims_ = factor == scale_.factor;
        if (!trims_) scale_ = Scale::around(best_, factor, request.probabilities);
        weighed_.last = limit_;
        return Task::kWeigh;
      }
      const Weight total = row.total();
      if (kStep != kTopK) kept_ = min_of(kept_, total);
      if (with_log_probs && kStep != kTopP) [[unlikely]] {
        const float ratio = ratio_of(kStep == kTopK ? total : kept_, scale_.weight(best_));
        kStep == kTopK ? total_in_best_ = ratio : kept_in_best_ = ratio;
      }
    }
    if (kStep == kTopK) return top_k_ > 0 ? Task::kLocate : Task::kNone;
    if (!weighs) return Task::kNone;
    return kStep == kTopP ? cut(row, request) : draw(row, request);
  }

  template <class Row>
  NGRAMOPS_TEAM Task cut(Row& row, const Request& request) {
    const bool draws = request.goal != Goal::kKeptSet;
    const Weight target = request.top_p.target_in(kept_);
    const Weight nearest = draws ? request.u.target_in(target) : target;
    const Spots& spots = row.spots(scale_, target, nearest);
    const Spot spot = spots.a, drawn = spots.b;
    if (floor_ != kLastRank && min_p_cuts_first(row, spot)) [[unlikely]]
      return Task::kNone;
    bool one_bin = true;
    if (draws) {
      // The kept weight passes the target by less than one token, which says where the draw can
      // fall.
      one_bin = request.u.target_in(spot.most_through(target)) <= drawn.end();
      if (one_bin & drawn.holds_one() & (request.goal == Goal::kToken) & (floor_ == kLastRank)) {
        step_ = kDraw;
        return draw_from(row, drawn, nearest);
      }
      if (spot.holds_one()) {  // The draw needs only that token's weight.
        kept_ = spot.end();
        return Task::kNone;
      }
    }
    const Bins bins = bins_of(row);
    const RankRange range = bins.ranks(spot.bin, spot.bin);
    aim(spot, target, range);
    if (draws && bins.ranking.one_value(range)) {  // Which of them is cut does not matter.
      kept_ = spot.through_ties(target, bins.level(range.first).mantissa);
    } else if (spot.holds_one() && bins.level(range.last).bin >= spot.bin) {
      last_ = range.last;
    } else {
      if (draws) search_.next = bins.ranks(drawn.bin, drawn.bin - !one_bin);
      return Task::kLocate;
    }
    return Task::kNone;
  }

  template <class Row>
  NGRAMOPS_TEAM Task draw(Row& row, const Request& request) {
    const Weight target = request.u.target_in(kept_);
    return draw_from(row, row.spots(scale_, target, target).a, target);
  }

  template <class Row>
  NGRAMOPS_TEAM Task draw_from(const Row& row, Spot spot, Weight target) {
    aim(spot, target, bins_of(row).ranks(spot.bin, spot.bin));
    return spot.holds_one() ? Task::kPluck : Task::kLocate;
  }

  NGRAMOPS_HOST_DEVICE void aim(Spot spot, Weight target, RankRange range) {
    spot_ = spot;
    search_ = spot.search(target);
    search_.range = range;
  }

  /// Whether min-p cuts before `cut`, the bin of top-p's cut. If it cuts after, it is forgotten.
  template <class Row>
  NGRAMOPS_TEAM bool min_p_cuts_first(const Row& row, const Spot& cut) {
    const RankRange bin = bins_of(row).ranks(cut.bin, cut.bin);
    if (floor_ >= bin.last) floor_ = kLastRank;
    return floor_ < bin.first;
  }

  /// The rest of the steps, over the first `count` ranks. Here each token is weighed on its own.
  template <class Row>
  NGRAMOPS_TEAM void choose_from_shortlist(Row& row, const Request& request, int count) {
    using Team = typename Row::Team;
    Shortlist& list = row.shortlist();
    const Scale scale = Scale::around(best_, request.factor, request.probabilities);
    const Weight total = weigh_shortlist(row, scale, count);
    const auto count_below = [&](const uint64_t* values, uint64_t bound) {
      uint32_t below = 0;
      NGRAMOPS_NO_UNROLL
      for (int i = Team::rank(); i < count; i += Team::size()) below += values[i] < bound;
      return Team::sum(below);
    };
    uint32_t last =
        request.cuts ? count_below(list.running, request.top_p.share_of(total)) : count - 1;
    if (floor_ != kLastRank) [[unlikely]]
      last = min_of(last, count_below(list.ranks, floor_ + 1) - 1);
    const Weight kept = list.running[last];
    if (request.goal == Goal::kTokenAndLogProbs) [[unlikely]]
      kept_in_best_ = ratio_of(kept, list.running[0]);
    last_ = list.ranks[request.goal == Goal::kKeptSet
                           ? last
                           : count_below(list.running, request.u.share_of(kept))];
  }

  template <class Row>
  NGRAMOPS_TEAM auto bins_of(const Row& row) const {
    return Bins{row.ranking(), scale_, weighed_};
  }

  NGRAMOPS_HOST_DEVICE static float ratio_of(Weight a, Weight b) {
    return static_cast<float>(a) / static_cast<float>(b);
  }

  Search search_{};
  Weight kept_ = ~Weight{0};
  Spot spot_{};
  RankRange weighed_;
  Rank floor_ = kLastRank;  ///< The last that min-p keeps.
  Rank limit_ = 0;          ///< The last that top-k and min-p keep.
  Rank last_ = 0;           ///< From the latest search.
  Scale scale_;
  float total_in_best_ = 1, kept_in_best_ = 1;  ///< Weights in units of the best token's.
  float best_ = 0;
  int32_t top_k_ = 0;
  int step_ = kNoChoice;
  Task task_ = Task::kNone;
  bool trims_ = false;
};

}  // namespace ngramops::detail

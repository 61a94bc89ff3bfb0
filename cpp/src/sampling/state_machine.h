// Which tokens a row keeps and which one it draws, over either back end's row class.
#pragma once

#include <cstddef>

#include "sampling/cut_then_draw.h"
#include "selection/bins.h"

namespace ngramops::detail {

/// Takes a row through top-k, top-p and the draw, each of which needs a histogram and then a
/// search.
///
/// It asks its caller for those two as tasks, rather than calling them, so that on a GPU one warp
/// runs this code and the whole cluster does only the work that is parallel.
class SamplingStateMachine {
 public:
  enum class Task : uint8_t {
    kNone,
    kBuildHistogram,
    kLocate,
    kOnlyMatch,  ///< The last search, and just one element measures anything: pass it to `result`.
  };

  SamplingStateMachine() = default;

  template <class Row>
  NGRAMOPS_TEAM SamplingStateMachine(const Row& row, const RowParams& params, const RowStats& stats)
      : binning_(stats.binning), best_(stats.best), top_k_(params.top_k) {
    const float floor = params.first_pass_plan().floor();
    if (params.probabilities && best_ < kMinProbability) top_k_ = 1;
    histogram_range_ = {stats.candidates.first, row.codec().last_above(floor)};
    limit_ = last_ = histogram_range_.last;
    min_p_last_ = last_of_min_p(row.codec(), params, best_);
    search_ = {stats.candidates.intersect(histogram_range_), static_cast<uint64_t>(top_k_)};
    step_ = !(best_ > floor) || params.refuses(best_) || params.u.units == RowParams::kNoDraw
                ? kNoToken
            : top_k_ > 0 || params.goal == Goal::kTokenAndLogProbs ? kTopK
            : params.cuts                                          ? kTopP
                                                                   : kDraw;
    if (step_ == kTopK && params.starts_with_top_k()) task_ = Task::kLocate;
  }

  NGRAMOPS_HOST_DEVICE Task task() const { return task_; }
  NGRAMOPS_HOST_DEVICE const Binning& binning() const { return binning_; }
  NGRAMOPS_HOST_DEVICE KeyRange histogram_range() const { return histogram_range_; }
  /// Whether that histogram is the last one again, less some elements at its end.
  NGRAMOPS_HOST_DEVICE bool trims() const { return trims_; }
  NGRAMOPS_HOST_DEVICE const Search& search() const {
    static_assert(offsetof(SamplingStateMachine, search_) == 0,
                  "it must be aligned as the machine is");
    return search_;
  }
  NGRAMOPS_HOST_DEVICE SortKey last() const { return last_; }
  NGRAMOPS_HOST_DEVICE SortKey min_p_last() const { return min_p_last_; }

  /// Before the first task: whether there is a token to choose, and no top-k.
  NGRAMOPS_HOST_DEVICE bool starts_by_weight() const { return step_ == kTopP || step_ == kDraw; }

  /// Whether the result of the current search is the drawn token.
  NGRAMOPS_HOST_DEVICE bool is_drawing() const { return step_ == kDraw; }

  /// Goes on to the next task, which is also the first unless the request starts with top-k.
  /// `found` is the result of the last one, if that was a search, and not the drawn token.
  template <class Row>
  NGRAMOPS_TEAM Task advance(Row& row, const RowParams& params, const SearchResult& found) {
    if (task_ == Task::kLocate) {
      last_ = found.sort_key;
      if (step_ == kTopP) kept_ = hit_.inclusive_sum(found.inclusive_sum);
      if (step_ == kTopK) {
        limit_ = last_;
        if (top_k_ > 1 && top_k_ <= kMaxSortedTopK) {
          if (!found.sorted && search_.narrow_to(found.sort_key)) return task_;
          if (found.sorted && found.inclusive_sum > 0)
            finish_from_sorted(row, params, static_cast<int>(found.inclusive_sum));
        }
        if (top_k_ <= kMaxSortedTopK) step_ = kDraw;
      }
      ++step_;
    }
    return proceed(row, params);
  }

  /// `sort_key` is the drawn token's, or else `last()` once there is no task left.
  template <class Row>
  NGRAMOPS_TEAM SampleResult result(const Row& row, const RowParams& params,
                                    SortKey sort_key) const {
    if (step_ == kNoToken) return {.value = best_};
    SampleResult made = token_at(row, sort_key);
    made.kept = {best_, params.temperature, kept_in_best_};
    if (params.goal == Goal::kTokenAndLogProbs) [[unlikely]] {
      made.log_prob = Softmax{best_, 1, total_in_best_}.log_prob(made.value);
      made.kept_log_prob = made.kept.log_prob(made.value);
    }
    return made;
  }

 private:
  enum Step { kTopK, kTopP, kDraw, kNoToken = 8 };

  /// Takes steps until one has a task. Each is compiled on its own, because a lone warp spends
  /// most of its time on branches.
  template <class Row>
  NGRAMOPS_TEAM Task proceed(Row& row, const RowParams& params) {
    task_ = Task::kNone;
    static_cast<void>(stops_at<kTopK>(row, params) || stops_at<kTopP>(row, params) ||
                      stops_at<kDraw>(row, params));
    return task_;
  }

  template <Step kStep, class Row>
  NGRAMOPS_TEAM bool stops_at(Row& row, const RowParams& params) {
    if (step_ != kStep) return false;
    const Task task = take_step<kStep>(row, params);
    if (task == Task::kNone) step_ = kStep + 1;
    return (task_ = task) != Task::kNone;
  }

  /// After a histogram that it has asked for, a step starts over.
  template <Step kStep, class Row>
  NGRAMOPS_TEAM Task take_step(Row& row, const RowParams& params) {
    const bool with_log_probs = params.goal == Goal::kTokenAndLogProbs;
    if (kStep == kDraw && min_p_last_ < last_) limit_ = last_ = min_p_last_;
    const bool needs_histogram = kStep == kTopK   ? with_log_probs
                                 : kStep == kTopP ? params.cuts
                                                  : params.goal != Goal::kKeptSet;
    if (needs_histogram) {
      const float factor = kStep == kTopK ? kLog2E : params.factor;
      if ((factor != binning_.factor) | (limit_ != histogram_range_.last)) [[unlikely]] {
        trims_ = factor == binning_.factor;
        if (!trims_) binning_ = Binning::around(best_, factor, params.probabilities);
        histogram_range_.last = limit_;
        return Task::kBuildHistogram;
      }
      const Weight total = row.total();
      if (kStep != kTopK) kept_ = min_of(kept_, total);
      if (with_log_probs && kStep != kTopP) [[unlikely]] {
        const float ratio = ratio_of(kStep == kTopK ? total : kept_, binning_.weight(best_));
        kStep == kTopK ? total_in_best_ = ratio : kept_in_best_ = ratio;
      }
    }
    if (kStep == kTopK) return top_k_ > 0 ? Task::kLocate : Task::kNone;
    if (!needs_histogram) return Task::kNone;
    return kStep == kTopP ? cut(row, params) : draw(row, params);
  }

  template <class Row>
  NGRAMOPS_TEAM Task cut(Row& row, const RowParams& params) {
    const bool draws = params.goal != Goal::kKeptSet;
    const CutAndDrawBins plan(row, binning_, params, kept_);
    const BinHit hit = plan.cut;
    if (min_p_last_ != kMaxSortKey && min_p_cuts_first(row, hit)) [[unlikely]]
      return Task::kNone;
    if (plan.needs_no_cut() & (params.goal == Goal::kToken) & (min_p_last_ == kMaxSortKey)) {
      step_ = kDraw;
      return draw_from(row, plan.drawn, plan.min_draw);
    }
    if (draws && hit.has_one_element()) {  // The draw needs only that token's weight.
      kept_ = hit.end();
      return Task::kNone;
    }
    const Bins bins = bins_of(row);
    const KeyRange range = bins.key_range(hit.bin, hit.bin);
    set_search(hit, plan.cut_target, range);
    if (draws && bins.codec.one_value(range)) {  // Which of them is cut does not matter.
      kept_ = hit.inclusive_sum_of_ties(plan.cut_target, bins.bin_of(range.first).mantissa);
    } else if (hit.has_one_element() && bins.bin_of(range.last).bin >= hit.bin) {
      last_ = range.last;
    } else {
      const uint32_t next = plan.drawn.bin;
      if (draws) search_.next = bins.key_range(next, next - !plan.draws_from_one_bin());
      return Task::kLocate;
    }
    return Task::kNone;
  }

  template <class Row>
  NGRAMOPS_TEAM Task draw(Row& row, const RowParams& params) {
    const Weight target = params.u.target_in(kept_);
    return draw_from(row, row.find_bins(binning_, target, target).a, target);
  }

  template <class Row>
  NGRAMOPS_TEAM Task draw_from(const Row& row, BinHit hit, Weight target) {
    set_search(hit, target, bins_of(row).key_range(hit.bin, hit.bin));
    return hit.has_one_element() ? Task::kOnlyMatch : Task::kLocate;
  }

  NGRAMOPS_HOST_DEVICE void set_search(BinHit hit, Weight target, KeyRange range) {
    hit_ = hit;
    search_ = hit.search(target);
    search_.range = range;
  }

  /// Whether min-p cuts before `cut`, the bin of top-p's cut. If it cuts after, it is forgotten.
  template <class Row>
  NGRAMOPS_TEAM bool min_p_cuts_first(const Row& row, const BinHit& cut) {
    const KeyRange bin = bins_of(row).key_range(cut.bin, cut.bin);
    if (min_p_last_ >= bin.last) min_p_last_ = kMaxSortKey;
    return min_p_last_ < bin.first;
  }

  /// The rest of the steps, over the first `count` tokens. Here each token is weighed on its own.
  template <class Row>
  NGRAMOPS_TEAM void finish_from_sorted(Row& row, const RowParams& params, int count) {
    using Team = typename Row::Team;
    SortedTopK& list = row.sorted_top_k();
    const Binning binning = Binning::around(best_, params.factor, params.probabilities);
    const Weight total = scan_sorted_weights(row, binning, count);
    const auto count_below = [&](const uint64_t* values, uint64_t bound) {
      uint32_t below = 0;
      NGRAMOPS_NO_UNROLL
      for (int i = Team::rank(); i < count; i += Team::size()) below += values[i] < bound;
      return Team::sum(below);
    };
    const auto prefix = [&](int32_t last) { return Prefix{last, list.inclusive_sums[last]}; };
    const Prefix all{count - 1, total};
    const CutAndDraw found = cut_then_draw(
        params, all,
        min_p_last_ == kMaxSortKey ? all : prefix(count_below(list.sort_keys, min_p_last_ + 1) - 1),
        [&](Weight target) { return prefix(count_below(list.inclusive_sums, target)); });
    if (params.goal == Goal::kTokenAndLogProbs) [[unlikely]]
      kept_in_best_ = ratio_of(found.kept.weight, list.inclusive_sums[0]);
    last_ = list.sort_keys[found.drawn];
  }

  template <class Row>
  NGRAMOPS_TEAM auto bins_of(const Row& row) const {
    return make_bins(row.codec(), binning_, histogram_range_);
  }

  Search search_{};
  Weight kept_ = ~Weight{0};
  BinHit hit_{};
  KeyRange histogram_range_;
  SortKey min_p_last_ = kMaxSortKey;  ///< The last that min-p keeps.
  SortKey limit_ = 0;                 ///< The last that top-k and min-p keep.
  SortKey last_ = 0;                  ///< From the latest search.
  Binning binning_;
  float total_in_best_ = 1, kept_in_best_ = 1;  ///< Weights in units of the best token's.
  float best_ = 0;
  int32_t top_k_ = 0;
  int step_ = kNoToken;
  Task task_ = Task::kNone;
  bool trims_ = false;
};

}  // namespace ngramops::detail

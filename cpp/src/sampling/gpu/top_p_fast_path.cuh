// The usual requests on a GPU: one token after top-p and min-p, or top-p's kept set. It gives the
// SamplingStateMachine's result, without the serial code that the other requests need.
#pragma once

#include "sampling/cut_then_draw.h"
#include "selection/bins.h"
#include "selection/gpu/cluster_row.cuh"

namespace ngramops::detail {

/// Lives in shared memory. The histogram nearly always gives the draw's bin without the cut, and
/// the cut seldom changes which of its tokens is drawn. So one of the two searches can be saved.
class TopPFastPath {
 public:
  /// kMinP is kNone, until `plan_with_min_p` replaces it.
  enum class Route { kNone, kMinP, kCut, kOnlyMatch, kSearch };

  /// Whether the row can take kCut or kMinP. A sampler's kernel is long enough, and would gain
  /// little.
  template <class Row>
  static constexpr bool kCuts = !Row::Slice::kEdited;

  /// For one thread, beside `plan`. The path is only for a row that `starts_by_weight`.
  __device__ void enable(bool enabled, float best) { enabled_ = enabled, best_ = best; }

  __device__ Route route() const { return enabled_ ? route_ : Route::kNone; }
  __device__ bool draws() const { return route() > Route::kCut; }

  /// For one warp, before a barrier. Unless its factor is 0, the row has a histogram on `binning`.
  ///
  /// The draw goes before the cut if the odds that the cut matters are below 2^-redraw_odds_log2.
  /// That changes no result: a draw that does not stand is made again.
  template <class Row>
  __device__ void plan(const RowParams& params, const Binning& binning, float best,
                       int redraw_odds_log2) {
    const bool writes = cuda::lane_id() == 0;
    if (!params.is_top_p_only() | (binning.factor == 0)) {
      const bool has_min_p = kCuts<Row> && ((params.goal == Goal::kToken) & (binning.factor != 0));
      if (writes) route_ = has_min_p ? Route::kMinP : Route::kNone;
      if (kCuts<Row> && (params.is_cut_only() & (binning.factor != 0)))
        plan_cut<Row>(params, binning, best);
      return;
    }
    const Fraction u = params.u;
    CutAndDrawBins bins(Row(), binning, params, Row::total());
    auto& [target, min_draw, max_draw, cut, drawn] = bins;
    const bool only_match = bins.needs_no_cut();
    const ValueRange values = Row::values(binning, drawn.bin);
    if (writes) {
      binning_ = binning, values_ = values, bin_ = drawn.bin;
      route_ = only_match ? Route::kOnlyMatch : Route::kSearch;
    }
    if (only_match) return;

    const ValueRange cut_values = Row::unedited_values(cut.bin, Row::values(binning, cut.bin));
    bool knows_cut = !params.cuts | cut.has_one_element();
    if (sizeof(typename Row::Slice::Stored) == 2 && !knows_cut &&
        cut_values.low == cut_values.high) {
      // Which of the ties is cut does not matter.
      max_draw =
          u.target_in(cut.inclusive_sum_of_ties(target, binning.bin_of(cut_values.low).mantissa));
      knows_cut = true;
    }
    const Weight token = uint64_t{drawn.least} * drawn.multiplier >> drawn.right_shift;
    if (writes) {
      targets_[kCut] = {cut, target}, targets_[kDraw] = {drawn, knows_cut ? max_draw : min_draw};
      max_draw_ = max_draw, cut_values_ = cut_values;
      draws_first_ = fits(drawn) & (knows_cut | (max_draw - min_draw < token >> redraw_odds_log2));
      both_fit_ = fits(drawn) & fits(cut);
      if (bins.needs_no_cut()) route_ = Route::kOnlyMatch;
    }
    if (!bins.draws_from_one_bin()) [[unlikely]]
      plan_later_bin<Row>();
  }

  /// For every thread of the cluster, on Route::kMinP. Whichever filter cuts first is the only one
  /// that counts. Returns false if both may cut in one bin.
  template <class Row>
  __device__ __noinline__ bool plan_with_min_p(const RowParams& given,
                                               const Binning& shared_binning, SortKey min_p_last,
                                               int redraw_odds_log2) {
    const Binning binning = shared_binning;  // The machine may go on once the barrier is passed.
    if (cuda::warp_id() == 0) {
      const Weight target = given.top_p.target_in(Row::total());
      const uint32_t bin = Row::find_bins(binning, target, target).a.bin;
      if (threadIdx.x == 0) bin_ = bin;
    }
    __syncthreads();
    const auto codec = Row::codec();
    const auto bins = make_bins(codec, binning, {codec.first_with(best_), min_p_last});
    const bool min_p_first = bins.bin_of(min_p_last).bin > bin_;
    if (!min_p_first && bins.bin_of(min_p_last + 1).bin >= bin_) return false;
    min_p_first ? Row::build_histogram(shared_binning, bins.binned_range, true) : __syncthreads();
    if (cuda::warp_id() == 0) {
      RowParams params = given;
      params.min_p = 0;
      if (min_p_first) params.drop_top_p();
      plan<Row>(params, binning, best_, redraw_odds_log2);
    }
    __syncthreads();
    return true;
  }

  /// Whether the cut takes a search, whose range is likely to fit a list.
  __device__ bool lists_cut() const {
    return route() == Route::kCut && search_.wants_sort_key &&
           search_.mass <= uint64_t{search_.least} * CandidateList::kCapacity;
  }
  __device__ const KeyRange& cut_range() const { return search_.range; }

  /// For every thread of the cluster. Gives the last sort key that is kept.
  template <class Row>
  __device__ SortKey find_cut() const {
    return search_.wants_sort_key ? Row::locate(binning_, search_).sort_key : search_.range.last;
  }

  /// The same, once the list holds `cut_range`. It reads nothing of other blocks.
  template <class Row>
  __device__ SortKey find_listed_cut() const {
    return locate_among<Row>(searches().list.held(), search_).sort_key;
  }

  /// Only the thread that has the token gets its sort key; the others get kMaxSortKey.
  template <class Row>
  __device__ SortKey find_only_match() const {
    return Row::find_only_match(binning_, bin_, up_to_best(values_));
  }

  /// For every thread of the cluster. Its parts are not inlined, and only the last makes calls, or
  /// the others would spill their registers.
  template <class Row>
  __device__ SortKey search(const RowParams& params) {
    SortKey sort_key = kMaxSortKey;
    if (draws_first_) sort_key = draw_before_cut<Row>();
    if (sort_key == kMaxSortKey && both_fit_) sort_key = draw_after_cut<Row>(params.u);
    if (sort_key == kMaxSortKey) [[unlikely]]
      sort_key = draw_without_list<Row>(params.u);
    return sort_key;
  }

 private:
  enum Step { kCut, kDraw };

  struct BinTarget {
    BinHit hit;
    Weight target;
  };

  __device__ static ClusterSearch& searches() { return SelectionMemory::get().search; }

  __device__ static bool fits(const BinHit& hit) {
    return hit.mantissas <= uint64_t{hit.least} * (CandidateList::kCapacity / 2);
  }

  /// The top bin of probabilities has no upper bound, which would make every element a hit.
  __device__ ValueRange up_to_best(ValueRange values) const {
    return {values.low, min_of(values.high, best_)};
  }

  template <class Row>
  __device__ void plan_cut(const RowParams& params, const Binning& binning, float best) {
    const Weight target = params.top_p.target_in(Row::total());
    const BinHit hit = Row::find_bins(binning, target, target).a;
    const auto codec = Row::codec();
    const auto bins =
        make_bins(codec, binning, {codec.first_with(best), codec.last_above(-kInfinity)});
    Search search = hit.search(target);
    search.range = bins.key_range(hit.bin, hit.bin);
    search.wants_sort_key = !hit.has_one_element() || bins.bin_of(search.range.last).bin < hit.bin;
    if (cuda::lane_id() == 0) binning_ = binning, search_ = search, route_ = Route::kCut;
  }

  /// The rest of the plan, if the draw may fall after the bin of its least target.
  template <class Row>
  __device__ __noinline__ void plan_later_bin() {
    cuda::warp_sync();
    const BinHitPair& hits = Row::find_bins(binning_, max_draw_, max_draw_);
    if (cuda::lane_id() != 0) return;
    const BinHit last = hits.a;
    const ValueRange values = Row::values(binning_, last.bin);
    values_.low = values.low, draws_first_ = false;
    if (!knows_cut()) return;
    values_ = values, bin_ = last.bin, targets_[kDraw].hit = last;
    draws_first_ = fits(last), both_fit_ = false;
    if (last.has_one_element()) route_ = Route::kOnlyMatch;
  }

  __device__ bool knows_cut() const { return targets_[kDraw].target == max_draw_; }

  /// This and the next give kMaxSortKey if they fail. They are const for speed: see
  /// `ThreadSlice::for_each_flagged`.
  template <class Row>
  __device__ __noinline__ SortKey draw_before_cut() const {
    const ValueRange values = up_to_best(values_);
    const KeyList list = searches().list.gather_values<typename Row::Slice>(values, {});
    if (list.size == 0) [[unlikely]]
      return kMaxSortKey;
    const SearchResult& found = radix_select<Row>(kDraw, targets_[kDraw].target, values, list);
    return targets_[kDraw].hit.inclusive_sum(found.inclusive_sum) >= max_draw_ ? found.sort_key
                                                                               : kMaxSortKey;
  }

  template <class Row>
  __device__ __noinline__ SortKey draw_after_cut(Fraction u) const {
    const ValueRange drawn = up_to_best(values_), cut = up_to_best(cut_values_);
    const KeyList list = searches().list.gather_values<typename Row::Slice>(drawn, cut);
    if (list.size == 0) [[unlikely]]
      return kMaxSortKey;
    return search_steps<Row>(kCut, u, [&](Step step, Weight target) {
      radix_select<Row>(step, target, step == kCut ? cut : drawn, list);
    });
  }

  template <class Row>
  __device__ __noinline__ SortKey draw_without_list(Fraction u) {
    const auto locate = [&](Step step, Weight target) {
      __syncthreads();
      const ValueRange values = up_to_best(Row::values(binning_, targets_[step].hit.bin));
      if (threadIdx.x == 0) search_ = search_for<Row>(step, target, values);
      __syncthreads();
      Row::locate(binning_, search_);
    };
    return search_steps<Row>(knows_cut() ? kDraw : kCut, u, locate);
  }

  template <class Row>
  __device__ Search search_for(Step step, Weight target, ValueRange values) const {
    Search search = targets_[step].hit.search(target);
    search.range = Row::codec().covering(values), search.wants_sort_key = step == kDraw;
    return search;
  }

  template <class Row>
  __device__ const SearchResult& radix_select(Step step, Weight target, ValueRange values,
                                              KeyList list) const {
    return locate_among<Row>(list, search_for<Row>(step, target, values));
  }

  template <class Row>
  __device__ const SearchResult& locate_among(KeyList list, const Search& search) const {
    return searches().locate_among(list, Row::codec(), binning_, search, {search.range});
  }

  /// From that step on. `find(step, target)` makes each search.
  template <class Row, class Find>
  __device__ SortKey search_steps(Step step, Fraction u, const Find& find) const {
    for (Weight target = targets_[step].target;; step = kDraw) {
      find(step, target);
      const SearchResult& found = searches().found();
      if (step == kDraw) return found.sort_key;
      target = u.target_in(targets_[kCut].hit.inclusive_sum(found.inclusive_sum));
      if (target > targets_[kDraw].hit.end()) [[unlikely]] {
        __syncthreads();
        if (cuda::warp_id() == 0) {
          const BinHitPair& hits = Row::find_bins(binning_, target, target);
          if (threadIdx.x == 0) targets_[kDraw].hit = hits.a;
        }
        __syncthreads();
      }
    }
  }

  alignas(16) ValueRange values_;  ///< Of the bins that the draw may fall in.
  uint32_t bin_;                   ///< The first of them.
  Route route_;
  float best_;
  bool enabled_, draws_first_, both_fit_;
  Binning binning_;
  ValueRange cut_values_;
  alignas(16) mutable BinTarget targets_[2];  ///< The draw's is the least that it can be.
  Weight max_draw_;                           ///< And this is the most.
  alignas(kSearchAlignment) Search search_;
};

}  // namespace ngramops::detail

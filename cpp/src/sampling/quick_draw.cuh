// The usual request on a GPU: one token, after top-p alone. It gives the Chooser's token, without
// the serial code that the other requests need.
#pragma once

#include "sampling/request.h"
#include "selection/block_row.cuh"

namespace ngramops::detail {

/// Lives in shared memory.
///
/// The kept weight passes top-p's target by less than one token. So the histogram nearly always
/// gives the draw's bin without the cut, and the cut seldom changes which of its tokens is drawn.
class QuickDraw {
 public:
  enum class Route { kNone, kPluck, kSearch };

  /// For one thread, beside `plan`. Only a row that the chooser would start by weight is admitted.
  __device__ void admit(bool admitted, float best) { admitted_ = admitted, best_ = best; }

  __device__ Route route() const { return admitted_ ? route_ : Route::kNone; }

  /// For one warp, before a barrier. Unless its factor is 0, the row was weighed on `scale`.
  ///
  /// The draw goes before the cut if the odds that the cut matters are below 2^-caution. That
  /// changes no result: a draw that does not stand is made again.
  template <class Row>
  __device__ void plan(const Request& request, const Scale& scale, int caution) {
    const bool writes = cuda::lane_id() == 0;
    if (!request.is_plain() | (scale.factor == 0)) {
      if (writes) route_ = Route::kNone;
      return;
    }
    const Fraction u = request.u;
    const bool cuts = request.cuts;
    const Weight target = cuts ? request.top_p.target_in(Row::total()) : Row::total();
    const Weight nearest = u.target_in(target);
    const Spots& spots = Row::spots(scale, target, nearest);
    const Spot cut = spots.a, drawn = spots.b;
    Weight furthest = cuts ? u.target_in(cut.most_through(target)) : nearest;
    const bool plucks = drawn.holds_one() & (furthest <= drawn.end());
    const ValueRange values = Row::values(scale, drawn.bin);
    if (writes) {
      scale_ = scale, values_ = values, bin_ = drawn.bin;
      route_ = plucks ? Route::kPluck : Route::kSearch;
    }
    if (plucks) return;

    const ValueRange cut_values = Row::values(scale, cut.bin);
    bool knows_cut = !cuts | cut.holds_one();
    if (sizeof(typename Row::Slice::Element) == 2 && !knows_cut &&
        cut_values.low == cut_values.high) {
      // Which of the ties is cut does not matter.
      furthest = u.target_in(cut.through_ties(target, scale.level(cut_values.low).mantissa));
      knows_cut = true;
    }
    const Weight token = uint64_t{drawn.least} * drawn.multiplier >> drawn.drop;
    if (writes) {
      aims_[kCut] = {cut, target}, aims_[kDraw] = {drawn, knows_cut ? furthest : nearest};
      furthest_ = furthest, cut_values_ = cut_values;
      draws_first_ = fits(drawn) & (knows_cut | (furthest - nearest < token >> caution));
      both_fit_ = fits(drawn) & fits(cut);
      if (drawn.holds_one() & (furthest <= drawn.end())) route_ = Route::kPluck;
    }
    if (furthest > drawn.end()) [[unlikely]]
      look_further<Row>();
  }

  /// Only the thread that has the token gets its rank; the others get kLastRank.
  template <class Row>
  __device__ Rank pluck() const {
    const typename Row::Slice slice;
    Rank found = kLastRank;
    slice.visit_values(up_to_best(values_), {}, [&](auto value, uint32_t position) {
      if (scale_.level(to_float(value)).bin == bin_) found = slice.ranking.of(value, position);
    });
    return found;
  }

  /// For every thread of the cluster. Its parts are not inlined, and only the last makes calls, or
  /// the others would spill their registers.
  template <class Row>
  __device__ Rank search(const Request& request) {
    Rank rank = kLastRank;
    if (draws_first_) rank = draw_before_cut<Row>();
    if (rank == kLastRank && both_fit_) rank = draw_after_cut<Row>(request.u);
    if (rank == kLastRank) [[unlikely]]
      rank = draw_without_list<Row>(request.u);
    return rank;
  }

 private:
  enum Step { kCut, kDraw };

  struct Aim {
    Spot spot;
    Weight target;
  };

  __device__ static BlockSearch& searches() { return SelectionMemory::get().search; }

  __device__ static bool fits(const Spot& spot) {
    return spot.mantissas <= uint64_t{spot.least} * (BlockList::kCapacity / 2);
  }

  /// The top bin of probabilities has no upper bound, which would make every element a hit.
  __device__ ValueRange up_to_best(ValueRange values) const {
    return {values.low, min_of(values.high, best_)};
  }

  /// The rest of the plan, if the draw may fall after the bin of its least target.
  template <class Row>
  __device__ __noinline__ void look_further() {
    __syncwarp();
    const Spots& spots = Row::spots(scale_, furthest_, furthest_);
    if (cuda::lane_id() != 0) return;
    const Spot last = spots.a;
    const ValueRange values = Row::values(scale_, last.bin);
    values_.low = values.low, draws_first_ = false;
    if (!knows_cut()) return;
    values_ = values, bin_ = last.bin, aims_[kDraw].spot = last;
    draws_first_ = fits(last), both_fit_ = false;
    if (last.holds_one()) route_ = Route::kPluck;
  }

  __device__ bool knows_cut() const { return aims_[kDraw].target == furthest_; }

  /// This and the next give kLastRank if they fail. They are const for speed: see
  /// `BlockSlice::each_of`.
  template <class Row>
  __device__ __noinline__ Rank draw_before_cut() const {
    const ValueRange values = up_to_best(values_);
    const Listed listed = searches().list.gather_values<typename Row::Slice>(values, {});
    if (listed.size == 0) [[unlikely]]
      return kLastRank;
    const Located& found = solve<Row>(kDraw, aims_[kDraw].target, values, listed);
    return aims_[kDraw].spot.through(found.through) >= furthest_ ? found.rank : kLastRank;
  }

  template <class Row>
  __device__ __noinline__ Rank draw_after_cut(Fraction u) const {
    const ValueRange drawn = up_to_best(values_), cut = up_to_best(cut_values_);
    const Listed listed = searches().list.gather_values<typename Row::Slice>(drawn, cut);
    if (listed.size == 0) [[unlikely]]
      return kLastRank;
    return take_steps<Row>(kCut, u, [&](Step step, Weight target) {
      solve<Row>(step, target, step == kCut ? cut : drawn, listed);
    });
  }

  template <class Row>
  __device__ __noinline__ Rank draw_without_list(Fraction u) {
    const auto locate = [&](Step step, Weight target) {
      __syncthreads();
      const ValueRange values = up_to_best(Row::values(scale_, aims_[step].spot.bin));
      if (threadIdx.x == 0) search_ = search_for<Row>(step, target, values);
      __syncthreads();
      Row::locate(scale_, search_);
    };
    return take_steps<Row>(knows_cut() ? kDraw : kCut, u, locate);
  }

  template <class Row>
  __device__ Search search_for(Step step, Weight target, ValueRange values) const {
    Search search = aims_[step].spot.search(target);
    search.range = Row::ranking().covering(values), search.wants_rank = step == kDraw;
    return search;
  }

  template <class Row>
  __device__ const Located& solve(Step step, Weight target, ValueRange values,
                                  Listed listed) const {
    return searches().locate_among(listed, Row::ranking(), scale_,
                                   search_for<Row>(step, target, values));
  }

  /// From that step on. `find(step, target)` makes each search.
  template <class Row, class Find>
  __device__ Rank take_steps(Step step, Fraction u, const Find& find) const {
    for (Weight target = aims_[step].target;; step = kDraw) {
      find(step, target);
      const Located& found = searches().found();
      if (step == kDraw) return found.rank;
      target = u.target_in(aims_[kCut].spot.through(found.through));
      if (target > aims_[kDraw].spot.end()) [[unlikely]] {
        __syncthreads();
        if (cuda::warp_id() == 0) {
          const Spots& spots = Row::spots(scale_, target, target);
          if (threadIdx.x == 0) aims_[kDraw].spot = spots.a;
        }
        __syncthreads();
      }
    }
  }

  alignas(16) ValueRange values_;  ///< Of the bins that the draw may fall in.
  uint32_t bin_;                   ///< The first of them.
  Route route_;
  float best_;
  bool admitted_, draws_first_, both_fit_;
  Scale scale_;
  ValueRange cut_values_;
  alignas(16) mutable Aim aims_[2];  ///< The draw's is for the least weight that the cut may keep,
  Weight furthest_;                  ///< and this is its target for the most.
  alignas(kSearchAlignment) Search search_;
};

}  // namespace ngramops::detail

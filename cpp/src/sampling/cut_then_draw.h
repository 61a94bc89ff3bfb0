// Top-p's cut, and then the draw: over tokens that are in order, and over the bins of a histogram.
#pragma once

#include "sampling/params.h"

namespace ngramops::detail {

/// The tokens of a sorted list up to `last`, and their weight.
struct Prefix {
  int32_t last;
  Weight weight;
};

struct CutAndDraw {
  Prefix kept;
  int32_t drawn;  ///< For Goal::kKeptSet, the last that is kept.
};

/// The last sort key that min-p keeps in a row with that maximum.
template <class Codec>
NGRAMOPS_HOST_DEVICE SortKey last_of_min_p(const Codec& codec, const RowParams& params,
                                           float best) {
  if (params.min_p > 0) [[unlikely]]
    return codec.last_at_least(best + params.temperature * natural_log(params.min_p));
  return kMaxSortKey;
}

/// `find(target)` gives the shortest prefix of `all` that reaches a weight. Min-p keeps `limit`.
template <class Find>
NGRAMOPS_TEAM CutAndDraw cut_then_draw(const RowParams& params, Prefix all, Prefix limit,
                                       const Find& find) {
  Prefix kept = params.top_p.is_whole() ? all : find(params.top_p.share_of(all.weight));
  if (limit.last < kept.last) kept = limit;
  if (params.goal == Goal::kKeptSet) return {kept, kept.last};
  return {kept, find(params.u.share_of(params.cuts ? kept.weight : limit.weight)).last};
}

/// Fills in the inclusive sums of the first `count` sorted tokens' weights, and returns the last.
template <class Row>
NGRAMOPS_TEAM Weight scan_sorted_weights(Row& row, const Binning& binning, int count) {
  using Team = typename Row::Team;
  SortedTopK& list = row.sorted_top_k();
  Weight total = 0;
  NGRAMOPS_NO_UNROLL
  for (int i = Team::rank(); i - Team::rank() < count; i += Team::size()) {
    const Weight own = i < count ? binning.weight(row.codec().value(list.sort_keys[i])) : 0;
    Weight all;
    const Weight before = Team::exclusive_sum(own, all);
    if (i < count) list.inclusive_sums[i] = total + before + own;
    total += all;
  }
  Team::sync();
  return total;
}

/// What a histogram shows before any search. The kept weight passes the cut's target by less than
/// one token, which bounds the draw's target, and nearly always to one bin.
struct CutAndDrawBins {
  Weight cut_target, min_draw, max_draw;
  BinHit cut, drawn;  ///< Of the first two targets.

  template <class Row>
  NGRAMOPS_TEAM CutAndDrawBins(const Row& row, const Binning& binning, const RowParams& params,
                               Weight total) {
    const Fraction u = params.u;
    const bool cuts = params.cuts;
    cut_target = cuts ? params.top_p.target_in(total) : total;
    min_draw = u.target_in(cut_target);
    const BinHitPair& hits = row.find_bins(binning, cut_target, min_draw);
    cut = hits.a, drawn = hits.b;
    max_draw = cuts ? u.target_in(cut.max_inclusive_sum(cut_target)) : min_draw;
  }

  NGRAMOPS_HOST_DEVICE bool draws_from_one_bin() const { return max_draw <= drawn.end(); }
  /// The drawn token is the only one of its bin, wherever the cut falls.
  NGRAMOPS_HOST_DEVICE bool needs_no_cut() const {
    return drawn.has_one_element() & draws_from_one_bin();
  }
};

}  // namespace ngramops::detail

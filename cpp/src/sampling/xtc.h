// XTC, "exclude top choices": drops the likeliest tokens, but for the least likely of them.
#pragma once

#include "sampling/params.h"

namespace ngramops::detail {

/// `kept` is the result of Goal::kKeptSet with these parameters. It calls `drop(position)` for each
/// token that goes, and sets the parameters to keep the others once those are banned.
template <class Values, class Drop>
NGRAMOPS_TEAM void exclude_top_choices(const Values& values, const KeyCodec<float> codec,
                                       const SampleResult& kept, Fraction threshold,
                                       RowParams& params, const Drop& drop) {
  const Binning binning = Binning::around(kept.kept.best, params.factor, false);
  const auto for_each_up_to = [&](SortKey last, const auto& visit) {
    const float least = codec.value(last);
    values.for_each(least, [&](float value, uint32_t position) {
      if (value < least) return;
      if (const SortKey sort_key = codec.encode(value, position); sort_key <= last)
        visit(value, sort_key);
    });
  };
  uint64_t weight = 0, count = 0;
  for_each_up_to(kept.last_kept,
                 [&](float value, SortKey) { weight += binning.weight(value), ++count; });
  const Weight bound = threshold.share_of(values.sum(weight));

  SortKey stays = 0;
  for_each_up_to(kept.last_kept, [&](float value, SortKey sort_key) {
    if (binning.weight(value) >= bound) stays = max_of(stays, sort_key);
  });
  if ((stays = ~values.min(~stays)) == 0) return;

  const uint64_t kept_count = values.sum(count);
  for_each_up_to(stays, [&](float, SortKey sort_key) {
    if (sort_key != stays) drop(codec.position(sort_key)), --count;
  });
  const uint64_t left = values.sum(count);
  if (left == kept_count || (params.top_k == 0 && !params.cuts && params.min_p == 0)) return;
  params.top_k = static_cast<int32_t>(left);
  params.top_p = Fraction::of(1), params.cuts = false, params.min_p = 0;
}

}  // namespace ngramops::detail

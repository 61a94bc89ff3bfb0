// XTC, "exclude top choices": drops the likeliest tokens, but for the least likely of them.
#pragma once

#include "sampling/kept_tokens.h"

namespace ngramops::detail {

/// Calls `drop(token)` for each token that goes, and sets the parameters to keep the others once
/// those are banned.
template <class Values, class Drop>
NGRAMOPS_TEAM void exclude_top_choices(KeptTokens<Values> kept, Fraction threshold,
                                       RowParams& params, const Drop& drop) {
  uint64_t weight = 0, count = 0;
  kept.for_each([&](float value, uint32_t) { weight += kept.binning.weight(value), ++count; });
  const Weight bound = threshold.share_of(Values::sum(weight));

  const KeyCodec<float> codec(INT32_MAX, false);
  SortKey stays = 0;
  kept.for_each([&](float value, uint32_t token) {
    if (kept.binning.weight(value) >= bound) stays = max_of(stays, codec.encode(value, token));
  });
  if ((stays = ~Values::min(~stays)) == 0) return;

  const uint64_t kept_count = Values::sum(count);
  kept.least = codec.value(stays), kept.last_token = codec.position(stays);
  kept.for_each([&](float, uint32_t token) {
    if (token != kept.last_token) drop(token), --count;
  });
  const uint64_t left = Values::sum(count);
  if (left == kept_count || (params.top_k == 0 && !params.cuts && params.min_p == 0)) return;
  params.top_k = static_cast<int32_t>(left);
  params.top_p = Fraction::of(1), params.cuts = false, params.min_p = 0;
}

}  // namespace ngramops::detail

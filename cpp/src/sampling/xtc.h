// XTC, "exclude top choices": drops the likeliest tokens, but for the least likely of them.
#pragma once

#include "sampling/kept_tokens.h"

namespace ngramops::detail {

/// Calls `drop(token)` for each token that goes, and returns their number.
template <class Values, class Drop>
NGRAMOPS_TEAM int32_t exclude_top_choices(KeptTokens<Values> kept, Fraction threshold,
                                          const Drop& drop) {
  uint64_t weight = 0, dropped = 0;
  kept.for_each([&](float value, uint32_t) { weight += kept.binning.weight(value); });
  const Weight bound = threshold.share_of(kept.values.sum(weight));

  const KeyCodec<float> codec(INT32_MAX, false);
  SortKey stays = 0;
  kept.for_each([&](float value, uint32_t token) {
    if (kept.binning.weight(value) >= bound) stays = max_of(stays, codec.encode(value, token));
  });
  if ((stays = ~kept.values.min(~stays)) == 0) return 0;

  kept.least = codec.value(stays), kept.last_token = codec.position(stays);
  kept.for_each([&](float, uint32_t token) {
    if (token != kept.last_token) drop(token), ++dropped;
  });
  return static_cast<int32_t>(kept.values.sum(dropped));
}

}  // namespace ngramops::detail

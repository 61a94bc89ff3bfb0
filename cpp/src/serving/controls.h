// The settings that few requests have. They lie in the pool, so that the others do not load them.
#pragma once

#include "masking/text/rules.h"
#include "serving/slot.h"

namespace ngramops::detail {

struct Controls {
  Fraction xtc_probability, xtc_threshold;
  float top_n_sigma;
  float dry_multiplier, dry_base;
  int32_t dry_allowed_length, dry_window;
  int32_t thinking_budget;
  int32_t start_length, end_length;  ///< Of the reasoning sequences; 0 without a budget.
  int32_t stop_bytes, breaker_bytes;
  int32_t banned_block;  ///< The shared block of its banned strings, or -1.
  int32_t vocabulary_size;
  bool min_p_first, temperature_last;  ///< Only where that order matters.
};

/// RequestLists::controls: those, and then their lists. Over a null base it only measures.
struct ControlLists {
  NGRAMOPS_HOST_DEVICE ControlLists(const void* base, const Controls& controls) {
    Arena arena(base, kSlotAlignment);
    arena.take<Controls>(1);
    start = arena.take<int32_t>(controls.start_length);
    end = arena.take<int32_t>(controls.end_length);
    stops = arena.take<char>(controls.stop_bytes);
    breakers = arena.take<char>(controls.breaker_bytes);
    bytes = arena.used();
  }

  int32_t *start, *end;
  char *stops, *breakers;  ///< For StringView::in_block.
  int64_t bytes;
};

/// Of a request that `reshapes` or `follows_text`.
NGRAMOPS_HOST_DEVICE const Controls& controls_of(const SamplerView& view, const Request& request) {
  return *reinterpret_cast<const Controls*>(view.lists_of(request).controls);
}

}  // namespace ngramops::detail

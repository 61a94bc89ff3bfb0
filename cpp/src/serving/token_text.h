// What one more token of output does to a request's automata.
#pragma once

#include "serving/controls.h"

namespace ngramops::detail {

/// Each part is a chain of dependent reads that needs no other, so a GPU gives each a warp.
struct TokenText {
  static constexpr int kParts = 3;

  /// The record `follows_text`, and is as it was before the token. Fields of rules that its request
  /// lacks stay unset.
  NGRAMOPS_HOST_DEVICE void read(int part, const SamplerView& view, const SlotRecord& record,
                                 int32_t token) {
    const Controls& controls = controls_of(view, record.request);
    if (part == 0 && controls.stop_bytes > 0) {
      const StringView stops = stop_strings_of(view, controls);
      int32_t node = record.text.stop_node;
      StringView::Match match = stops.feed(node, token);
      if (record.progress.length - record.request.prompt_length < record.request.min_tokens)
        match = {};
      if (match.string < 0) match.excess = stops.open_bytes(node);
      stop_node = node, stop_string = match.string, excess = match.excess;
    } else if (part == 1 && controls.banned_block >= 0) {
      int32_t node = record.text.ban_node;
      banned_strings_of(view, controls).feed(node, token);
      ban_node = node;
    } else if (part == 2 && record.request.has_dry) {
      breaks = is_breaker(view, controls, token);
    }
  }

  int32_t stop_node, ban_node;
  int32_t stop_string, excess;  ///< As in a StringView::Match, or -1 and the open bytes.
  bool breaks;                  ///< It is a DRY breaker.
};

}  // namespace ngramops::detail

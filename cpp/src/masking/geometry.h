// How a launch cuts rows into tiles.
#pragma once

#include "masking/row_rules.h"

namespace ngramops::detail {

struct TileGrid {
  int32_t tiles;  ///< In one row.
  int32_t tile_size;
};

/// Every tile repeats its row's look-ups, so rows are cut only to fill `teams`, and only if there
/// is enough to edit.
constexpr TileGrid plan_tiles(int64_t batch, int64_t vocab, const LaunchHints& hints,
                              int64_t teams) {
  constexpr int64_t kEditsWorthATeam = 2048;
  const int64_t useful = min_of(teams / batch, hints.logits_edited / kEditsWorthATeam);
  const int64_t tiles = max_of(useful, ceil_div(vocab, hints.largest_tile));
  const int64_t size = round_up<int64_t>(ceil_div(vocab, tiles), 64);
  return {static_cast<int32_t>(ceil_div(vocab, size)), static_cast<int32_t>(size)};
}

}  // namespace ngramops::detail

// How a launch shares its tokens among blocks.
#pragma once

#include "core/portable.h"

namespace ngramops::detail {

struct TokenGrid {
  int64_t blocks;
  int64_t per_block;
  int32_t tile;  ///< Tokens that a block holds in shared memory at once.
};

/// Each block takes at least `least` tokens, in tiles of at most `largest_tile`.
constexpr TokenGrid plan_token_grid(int64_t tokens, int64_t most_blocks, int64_t least,
                                    int64_t largest_tile) {
  const int64_t per_block = max_of(ceil_div(tokens, most_blocks), max_of<int64_t>(least, 1));
  const int64_t tile = ceil_div(per_block, ceil_div(per_block, largest_tile));
  return {ceil_div(tokens, per_block), per_block, static_cast<int32_t>(tile)};
}

}  // namespace ngramops::detail

// The first pass over a row, for `*_simd.cpp` files.
#pragma once

#include "core/cpu/streaming.h"
#include "core/cpu/vectors.h"
#include "selection/cpu/row_simd.h"

namespace ngramops::detail {
namespace {

constexpr int kParts = kTileColumns / kLanes;

/// Calls `body(tile, first)` for each tile. The last one is a copy, padded with -inf.
template <class Body>
[[gnu::always_inline]] inline void for_each_tile(const float* values, int64_t count,
                                                 const Body& body) {
  int64_t first = 0;
  for (; first + kTileSize <= count; first += kTileSize) body(values + first, first);
  if (first == count) return;
  float padded[kTileSize];
  for (float& value : padded) value = -kInfinity;
  __builtin_memcpy(padded, values + first, (count - first) * sizeof(float));
  body(padded, first);
}

/// Writes the maxima. For each tile it calls `use(vector, i)` with the vectors in order, and then
/// `end_tile(first)`.
template <class Use, class EndTile>
[[gnu::always_inline]] inline RowSummary summarize_tiles(const float* values, int64_t count,
                                                         float* maxima, const Use& use,
                                                         const EndTile& end_tile) {
  LaneMask unordered{};
  FloatVector best = splat(-kInfinity);
  for_each_tile(values, count,
                [&](const float* tile, int64_t first) __attribute__((always_inline)) {
                  prefetch_ahead(tile, kTileSize * sizeof(float));
                  FloatVector tops[kParts];
                  for (FloatVector& top : tops) top = splat(-kInfinity);
#pragma GCC unroll 32
                  for (int i = 0; i < kTileSize / kLanes; i += 2) {
                    const FloatVector a = load_vector(tile + i * kLanes),
                                      b = load_vector(tile + (i + 1) * kLanes);
                    tops[i % kParts] = greater_of(a, tops[i % kParts]);
                    tops[(i + 1) % kParts] = greater_of(b, tops[(i + 1) % kParts]);
                    unordered |= either_is_nan(a, b);
                    use(a, i), use(b, i + 1);
                  }
                  for (int part = 0; part < kParts; ++part) {
                    store_vector(maxima + first / kTileColumns + part * kLanes, tops[part]);
                    best = greater_of(tops[part], best);
                  }
                  end_tile(first);
                });
  return {max_of_lanes(best), bits_of_mask(unordered) != 0};
}

}  // namespace
}  // namespace ngramops::detail

// A row's random number.
#pragma once

#include "core/views.h"
#include "sampling/params.h"

namespace ngramops::detail {

/// The first word of Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011).
NGRAMOPS_HOST_DEVICE uint32_t philox(uint64_t seed, uint64_t offset, uint32_t row,
                                     uint32_t substream) {
  uint32_t a = static_cast<uint32_t>(offset), b = offset >> 32, c = row, d = substream;
  uint32_t low_key = static_cast<uint32_t>(seed), high_key = seed >> 32;
  NGRAMOPS_UNROLL
  for (int round = 0; round < 10; ++round) {
    const uint64_t first = uint64_t{0xd2511f53} * a, second = uint64_t{0xcd9e8d57} * c;
    a = static_cast<uint32_t>(second >> 32) ^ b ^ low_key;
    b = static_cast<uint32_t>(second);
    c = static_cast<uint32_t>(first >> 32) ^ d ^ high_key;
    d = static_cast<uint32_t>(first);
    low_key += 0x9e3779b9;
    high_key += 0xbb67ae85;
  }
  return a;
}

/// Above 0, and up to 1.
NGRAMOPS_HOST_DEVICE Fraction fraction_of_word(uint32_t word) {
  return {(word + uint64_t{1}) << 31};
}

NGRAMOPS_HOST_DEVICE Fraction seeded_draw(uint64_t seed, uint64_t offset, uint32_t row,
                                          uint32_t substream) {
  return fraction_of_word(philox(seed, offset, row, substream));
}

struct RandomView {
  bool seeded = false;
  uint32_t substream = 0;
  Floats uniform{};
  Ints seeds{}, offsets{};

  /// Rows that share one seed differ by `place`, the row or its slot, and the requests that follow
  /// each other in a slot by `request_count`. If `strict`, a `uniform` out of range gives no draw.
  NGRAMOPS_HOST_DEVICE Fraction draw(int64_t b, int64_t place, int64_t offset,
                                     uint32_t request_count, bool strict) const {
    if (!seeded) {
      const float given = uniform[b], u = clamp_to(given, 0.0f, 1.0f);
      return (strict ? given : u) == u ? Fraction::of(u) : Fraction{RowParams::kNoDraw};
    }
    const auto row = static_cast<uint32_t>(seeds.is_array() ? 0 : place);
    return seeded_draw(seeds[b], offset, row, substream + request_count);
  }
};

}  // namespace ngramops::detail

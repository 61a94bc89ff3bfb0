// The largest value of a row, or NaN if it holds one.
#pragma once

#include "core/cpu/serial_team.h"
#include "core/views.h"
#include "selection/sort_keys.h"

namespace ngramops::detail {

/// The key of the largest value, or 0 if there is a NaN. Three integer extremes of the raw bits
/// tell both, in any float type.
template <class T>
[[gnu::always_inline]] inline uint32_t best_key(const BitsOf<T>* bits, int64_t count) {
  using Bits = BitsOf<T>;
  using Signed = std::make_signed_t<Bits>;
  auto highest = static_cast<Signed>(kSignBit<T>);
  Bits least = static_cast<Bits>(-1), greatest = 0;
#ifndef NGRAMOPS_GPU_COMPILER
#pragma GCC unroll 4
#endif
  for (int64_t i = 0; i < count; ++i) {
    highest = max_of(highest, static_cast<Signed>(bits[i]));
    least = min_of(least, bits[i]);
    greatest = max_of(greatest, bits[i]);
  }
  if (highest > Signed{kInfinityBits<T>} || greatest > (kSignBit<T> | kInfinityBits<T>)) return 0;
  return key_of(from_bits<T>(highest >= 0 ? highest : least));
}

/// In vector code.
float row_maximum(SerialTeam, const Matrix& rows, int64_t r);

template <class Team>
NGRAMOPS_TEAM float row_maximum(Team, const Matrix& rows, int64_t r) {
  float best = 0;
  FloatTypes::with(rows.dtype, [&]<class T>(T) {
    uint32_t key = key_of(negative_infinity<T>());
    NGRAMOPS_UNROLL_8
    for (int64_t i = Team::rank(); i < rows.width; i += Team::size())
      key = min_of(key, key_or_nan(rows.row<const T>(r)[i]));
    best = to_float(value_of_key<T>(static_cast<uint32_t>(Team::min(key))));
  });
  return best;
}

}  // namespace ngramops::detail

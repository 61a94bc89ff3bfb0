#include "selection/cpu/row_simd.h"

#include "selection/cpu/tiles.h"

namespace ngramops::detail {
namespace {

template <ScoreKind kKind>
void add_to_histogram_as(const float* values, int64_t count, const Binning binning, uint64_t* bins,
                         uint16_t* tags) {
  for_each_tile(values, count, [&](const float* tile, int64_t first) {
    uint32_t places[kTileSize], mantissas[kTileSize];
    NGRAMOPS_INDEPENDENT
    for (uint32_t i = 0; i < kTileSize; ++i) {
      const BinnedValue binned = binning.bin_of<kKind>(tile[i], i % kBinsPerOctave);
      tags[first + i] = static_cast<uint16_t>(places[i] = binned.bin);
      mantissas[i] = binned.mantissa;
    }
    // Loads limit this loop, so each one takes two words.
#pragma GCC unroll 8
    for (int i = 0; i < kTileSize; i += 2) {
      uint64_t two_places, two_mantissas;
      __builtin_memcpy(&two_places, places + i, sizeof two_places);
      __builtin_memcpy(&two_mantissas, mantissas + i, sizeof two_mantissas);
      bins[static_cast<uint32_t>(two_places)] += static_cast<uint32_t>(two_mantissas);
      bins[two_places >> 32] += two_mantissas >> 32;
    }
  });
}

}  // namespace

template <SimdLevel Level>
void SelectionKernels<Level>::widen(const void* source, DType dtype, int64_t count, float* target) {
  FloatTypes::with(dtype,
                   [&]<class T>(T) { convert_all(static_cast<const T*>(source), count, target); });
}

template <SimdLevel Level>
float SelectionKernels<Level>::maximum(const Matrix& rows, int64_t r) {
  float best = -kInfinity;
  FloatTypes::with(rows.dtype, [&]<class T>(T) {
    if (rows.width > 0)
      best = to_float(value_of_key<T>(best_key<T>(rows.row<BitsOf<T>>(r), rows.width)));
  });
  return best;
}

template <SimdLevel Level>
RowSummary SelectionKernels<Level>::summarize(const float* values, int64_t count, float* maxima) {
  return summarize_tiles(values, count, maxima, [](FloatVector, int) {}, [](int64_t) {});
}

template <SimdLevel Level>
void SelectionKernels<Level>::fold(const float* values, int64_t count, int64_t groups,
                                   float* folded) {
  for (int64_t group = 0; group < groups; group += kLanes) {
    FloatVector top = splat(-kInfinity);
    for (int64_t at = group; at < count; at += groups)
      top = greater_of(load_vector(values + at), top);
    store_vector(folded + group, top);
  }
}

/// Bisects over the keys, which mispredicts fewer branches than partitioning.
template <SimdLevel Level>
float SelectionKernels<Level>::bound_on_largest(const float* values, int64_t count, int64_t k) {
  uint32_t key = 0;
  for (uint32_t bit = 1u << 31; bit != 0; bit /= 2) {
    const uint32_t last = min_of(key + bit - 1, key_of(-kInfinity));
    const float bound = value_of_key<float>(last);
    int32_t reaching = 0;
    for (int64_t i = 0; i < count; ++i) reaching += values[i] >= bound;
    if (reaching >= k && reaching - k <= k / 32) return bound;
    key += reaching < k ? bit : 0;
  }
  return value_of_key<float>(key);
}

template <SimdLevel Level>
int64_t SelectionKernels<Level>::collect(const float* values, int64_t count, const float* maxima,
                                         ValueRange range, uint32_t* positions) {
  const FloatVector low = splat(range.low), high = splat(range.high);
  int64_t found = 0;
  const auto list = [&](uint64_t hits, int64_t first, int step) {
    for (; hits != 0; hits &= hits - 1) {
      const int64_t position = first + step * __builtin_ctzll(hits);
      if (position < count) positions[found++] = static_cast<uint32_t>(position);
    }
  };
  for_each_tile(values, count, [&](const float* tile, int64_t first) {
    uint32_t columns = 0;
    for (int part = 0; part < kParts; ++part) {
      const FloatVector tops = load_vector(maxima + first / kTileColumns + part * kLanes);
      columns |= lanes_not_below(tops, low) << part * kLanes;
    }
    if (columns == 0) return;
    if ((columns & (columns - 1)) == 0) {  // The usual case for a few candidates.
      const int column = __builtin_ctz(columns);
      uint32_t hits = 0;
#pragma GCC unroll 16
      for (int row = 0; row < kTileSize / kTileColumns; ++row) {
        const float x = tile[row * kTileColumns + column];
        hits |= (uint32_t{!(x < range.low)} & !(range.high < x)) << row;
      }
      return list(hits, first + column, kTileColumns);
    }
    for (int word = 0; word < kTileSize; word += 64) {
      uint64_t hits = 0;
#pragma GCC unroll 16
      for (int at = 0; at < 64; at += kLanes) {
        const FloatVector x = load_vector(tile + word + at);
        hits |= uint64_t{lanes_not_below(x, low) & lanes_not_below(high, x)} << at;
      }
      list(hits, first + word, 1);
    }
  });
  return found;
}

template <SimdLevel Level>
int64_t SelectionKernels<Level>::count_before(const float* values, int64_t count,
                                              int64_t position) {
  const float value = values[position];
  int32_t before = 0;
  for (int64_t i = 0; i < position; ++i) before += values[i] >= value;
  for (int64_t i = position; i < count; ++i) before += values[i] > value;
  return before;
}

template <SimdLevel Level>
void SelectionKernels<Level>::sort(const SortKey* sort_keys, int64_t count, int64_t wanted,
                                   SortKey* sorted) {
  for (int64_t i = 0; i < count; ++i) {
    int64_t place = 0;
    for (int64_t j = 0; j < count; ++j)
      place += static_cast<int64_t>(sort_keys[j] - sort_keys[i]) < 0;
    if (place < wanted) sorted[place] = sort_keys[i];
  }
}

template <SimdLevel Level>
void SelectionKernels<Level>::add_to_histogram(const float* values, int64_t count,
                                               const Binning& binning, uint64_t* bins,
                                               uint16_t* tags) {
  binning.kind == ScoreKind::kProbabilities
      ? add_to_histogram_as<ScoreKind::kProbabilities>(values, count, binning, bins, tags)
      : add_to_histogram_as<ScoreKind::kLogits>(values, count, binning, bins, tags);
}

template <SimdLevel Level>
int64_t SelectionKernels<Level>::collect_bin(const uint16_t* tags, int64_t count, uint16_t bin,
                                             uint32_t* positions) {
  using Tags [[gnu::vector_size(kVectorBytes)]] = uint16_t;
  int64_t found = 0;
  for (int64_t first = 0; first < count; first += 128) {
    uint64_t pairs = 0;
#pragma GCC unroll 16
    for (int pair = 0; pair < 64; pair += kLanes) {
      Tags some;
      __builtin_memcpy(&some, tags + first + 2 * pair, sizeof some);
      pairs |= uint64_t{nonzero_lanes(bit_cast<WordVector>(some == bin))} << pair;
    }
    for (; pairs != 0; pairs &= pairs - 1) {
      const auto even = static_cast<uint32_t>(first + 2 * __builtin_ctzll(pairs));
      positions[found++] = even + (tags[even] != bin);
      if (tags[even] == tags[even + 1]) positions[found++] = even + 1;
    }
  }
  return found;
}

template struct SelectionKernels<kCompiledLevel>;

}  // namespace ngramops::detail

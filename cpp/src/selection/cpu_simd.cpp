#include "selection/cpu_simd.h"

#include "core/vectors.h"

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

template <Source kSource>
void add_levels_of(const float* values, int64_t count, const Scale scale, uint64_t* bins) {
  for_each_tile(values, count, [&](const float* tile, int64_t) {
    uint32_t places[kTileSize], mantissas[kTileSize];
    for (uint32_t i = 0; i < kTileSize; ++i) {
      const Level level = scale.level<kSource>(tile[i], i % kBinsPerOctave);
      places[i] = level.bin;
      mantissas[i] = level.mantissa;
    }
#pragma GCC unroll 8
    for (int i = 0; i < kTileSize; ++i) bins[places[i]] += mantissas[i];
  });
}

}  // namespace

template <SimdLevel Level>
void SelectionKernels<Level>::widen(const void* source, DType dtype, int64_t count, float* target) {
  FloatTypes::with(dtype,
                   [&]<class T>(T) { convert_all(static_cast<const T*>(source), count, target); });
}

template <SimdLevel Level>
bool SelectionKernels<Level>::column_maxima(const float* values, int64_t count, float* maxima) {
  uint32_t unordered = 0;
  for_each_tile(values, count, [&](const float* tile, int64_t first) {
    for (int part = 0; part < kParts; ++part) {
      FloatVector even = splat(-kInfinity), odd = even;
#pragma GCC unroll 8
      for (int at = part * kLanes; at < kTileSize; at += 2 * kTileColumns) {
        const FloatVector a = load_vector(tile + at), b = load_vector(tile + at + kTileColumns);
        even = greater_of(a, even);
        odd = greater_of(b, odd);
        unordered |= lanes_unordered(a, b);
      }
      store_vector(maxima + first / kTileColumns + part * kLanes, greater_of(even, odd));
    }
  });
  return unordered != 0;
}

template <SimdLevel Level>
float SelectionKernels<Level>::fold(const float* values, int64_t count, int64_t groups,
                                    float* folded) {
  FloatVector all = splat(-kInfinity);
  for (int64_t group = 0; group < groups; group += kLanes) {
    FloatVector top = splat(-kInfinity);
    for (int64_t at = group; at < count; at += groups)
      top = greater_of(load_vector(values + at), top);
    store_vector(folded + group, top);
    all = greater_of(top, all);
  }
  float best = all[0];
  for (int lane = 1; lane < kLanes; ++lane) best = max_of(best, all[lane]);
  return best;
}

/// Bisects over the keys, which unlike partitioning has no branch to mispredict.
template <SimdLevel Level>
float SelectionKernels<Level>::kth_largest(const float* values, int64_t count, int64_t k) {
  uint32_t key = 0;
  for (uint32_t bit = 1u << 31; bit != 0; bit /= 2) {
    const uint32_t last = min_of(key + bit - 1, key_of(-kInfinity));
    const float bound = value_of_key<float>(last);
    int32_t reaching = 0;
    for (int64_t i = 0; i < count; ++i) reaching += values[i] >= bound;
    key += reaching < k ? bit : 0;
  }
  return value_of_key<float>(key);
}

template <SimdLevel Level>
int64_t SelectionKernels<Level>::collect(const float* values, int64_t count, const float* maxima,
                                         ValueRange a, ValueRange b, uint32_t* positions) {
  const auto inside = [](FloatVector x, ValueRange range) {
    return lanes_not_below(x, splat(range.low)) & lanes_not_below(splat(range.high), x);
  };
  int64_t found = 0;
  for_each_tile(values, count, [&](const float* tile, int64_t first) {
    uint32_t columns = 0;
    for (int part = 0; part < kParts; ++part) {
      const FloatVector tops = load_vector(maxima + first / kTileColumns + part * kLanes);
      columns |= lanes_not_below(tops, splat(a.low)) | lanes_not_below(tops, splat(b.low));
    }
    if (columns == 0) return;
    for (int word = 0; word < kTileSize; word += 64) {
      uint64_t hits = 0;
#pragma GCC unroll 16
      for (int at = 0; at < 64; at += kLanes) {
        const FloatVector x = load_vector(tile + word + at);
        hits |= uint64_t{inside(x, a) | inside(x, b)} << at;
      }
      for (; hits != 0; hits &= hits - 1) {
        const int64_t position = first + word + __builtin_ctzll(hits);
        if (position < count) positions[found++] = static_cast<uint32_t>(position);
      }
    }
  });
  return found;
}

template <SimdLevel Level>
void SelectionKernels<Level>::order(const Rank* ranks, int64_t count, int64_t wanted,
                                    Rank* sorted) {
  for (int64_t i = 0; i < count; ++i) {
    int64_t place = 0;
    for (int64_t j = 0; j < count; ++j) place += static_cast<int64_t>(ranks[j] - ranks[i]) < 0;
    if (place < wanted) sorted[place] = ranks[i];
  }
}

template <SimdLevel Level>
void SelectionKernels<Level>::add_levels(const float* values, int64_t count, const Scale& scale,
                                         uint64_t* bins) {
  scale.source == Source::kProbabilities
      ? add_levels_of<Source::kProbabilities>(values, count, scale, bins)
      : add_levels_of<Source::kLogits>(values, count, scale, bins);
}

template struct SelectionKernels<kCompiledLevel>;

}  // namespace ngramops::detail

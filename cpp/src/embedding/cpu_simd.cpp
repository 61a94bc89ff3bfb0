#include "embedding/cpu_simd.h"

namespace ngramops::detail {

namespace {

/// `HashColumn::remainder` from 32-bit products, which vector units have. Each half of the value is
/// reduced with a quotient that is at most one short.
struct HalvesRemainder {
  explicit HalvesRemainder(const HashColumn& column)
      : modulus(column.modulus),
        high_weight(column.remainder(uint64_t{1} << 32)),
        high_reciprocal(
            static_cast<uint32_t>(high_product(uint64_t{high_weight} << 32, column.reciprocal))),
        low_reciprocal(static_cast<uint32_t>(column.reciprocal >> 32)) {
    if ((uint64_t{high_weight} << 32) - uint64_t{high_reciprocal} * modulus >= modulus)
      ++high_reciprocal;
  }

  uint32_t operator()(uint64_t value) const {
    const auto high = static_cast<uint32_t>(value >> 32), low = static_cast<uint32_t>(value);
    const auto top_half = [](uint32_t a, uint32_t b) {
      return static_cast<uint32_t>(uint64_t{a} * b >> 32);
    };
    const auto settle = [&](uint32_t rest) { return min_of(rest, rest - modulus); };
    return settle(settle(high * high_weight - top_half(high, high_reciprocal) * modulus) +
                  settle(low - top_half(low, low_reciprocal) * modulus));
  }

  uint32_t modulus, high_weight, high_reciprocal, low_reciprocal;
};

}  // namespace

template <SimdLevel Level>
void EmbeddingKernels<Level>::hash_tile(const HashView& hash, const TileWindows& windows, int count,
                                        int32_t* ids) {
  const int columns = hash.column_count, groups = hash.groups();
  uint32_t values[kMaxOrder][kTokenTile];
  for (int j = 0; j < groups * kGroup; ++j) {
    for (int t = 0; t < count; ++t) values[j][t] = windows[t][j / kGroup].at[j % kGroup];
  }
  uint64_t mixed[kTokenTile];
  for (int c = 0; c < columns; ++c) {
    const HashColumn column = hash.columns[c];
    const HalvesRemainder remainder(column);
    const FactorGroup* factors = hash.factors + c * groups;
    // The heads of one order differ only in their modulus.
    const bool repeats = hash.use_xor && c > 0 &&
                         __builtin_memcmp(factors, factors - groups, groups * sizeof *factors) == 0;
    for (int g = 0; g < groups && !repeats; ++g) {
      const FactorGroup own = factors[g];
      const auto mix = [&](const auto& combine) {
        for (int t = 0; t < count; ++t) {
          for (int j = 0; j < kGroup; ++j)
            mixed[t] = combine(mixed[t], values[g * kGroup + j][t], own.at[j]);
        }
      };
      for (int t = 0; t < count && g == 0; ++t) mixed[t] = 0;
      if (hash.use_xor) {
        mix([](uint64_t so_far, uint64_t value, uint64_t factor) {
          return so_far ^ value * factor;
        });
        continue;
      }
      for (int t = 0; t < count && g > 0; ++t) mixed[t] = remainder(mixed[t]);
      mix([](uint64_t so_far, uint64_t value, uint32_t factor) { return so_far + value * factor; });
    }
    int32_t own_ids[kTokenTile];
    for (int t = 0; t < count; ++t) {
      const auto id = static_cast<int32_t>(column.offset + remainder(mixed[t]));
      own_ids[t] = static_cast<int32_t>(values[0][t]) == kNoToken || column.modulus == 0 ? -1 : id;
    }
#pragma GCC unroll 8
    for (int t = 0; t < count; ++t) ids[t * columns + c] = own_ids[t];
  }
}

template <SimdLevel Level>
void EmbeddingKernels<Level>::dequantize_row(const TableView& table, int64_t row, DType dtype,
                                             void* target) {
  ConvertibleWeights::with(table.weight.dtype, [&]<class From>(From) {
    FloatTypes::with(dtype, [&]<class To>(To) {
      const From* __restrict stored = table.weight.row<const From>(row);
      To* __restrict out = static_cast<To*>(target);
      const int32_t step = table.block_width;
      for (int32_t block = 0; block * step < table.weight.width; ++block) {
        const float scale = table.scale(row, block);
        for (int32_t i = block * step; i < (block + 1) * step; ++i) {
          out[i] = dequantize<To>(stored[i], scale);
        }
      }
    });
  });
}

template struct EmbeddingKernels<kCompiledLevel>;

}  // namespace ngramops::detail

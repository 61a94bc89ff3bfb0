#include "embedding/cpu_simd.h"

namespace ngramops::detail {

namespace {

/// A tile's windows as they are hashed: `pad` from a stop back, and whole groups.
struct TileValues {
  TileValues(const HashView& hash, const TileWindows& windows, int count) {
    const int32_t pad = hash.pad;
    int32_t stopped[kTokenTile];
    for (int t = 0; t < count; ++t) stopped[t] = 0;
    for (int back = 0; back < hash.groups() * kGroup; ++back) {
      const int32_t* given = windows[min_of(back, hash.order - 1)];
      for (int t = 0; t < count; ++t) {
        stopped[t] |= given[t] == kStop;
        at[back][t] = stopped[t] ? pad : given[t];
      }
    }
  }

  uint32_t at[kMaxOrder][kTokenTile];
};

/// Each token's values combined with one column's factors, before the last remainder.
struct TileMix {
  template <bool kXor>
  void set(const TileValues& values, int count, const FactorGroup* factors, int groups,
           const HalvesRemainder remainder) {
    for (int t = 0; t < count; ++t) high[t] = low[t] = 0;
    for (int g = 0; g < groups; ++g) {
      const FactorGroup own = factors[g];
      for (int t = 0; t < count && !kXor && g > 0; ++t) low[t] = remainder(high[t], low[t]);
      for (int t = 0; t < count; ++t) {
        uint64_t mixed = (kXor ? uint64_t{high[t]} << 32 : 0) | low[t];
        for (int j = 0; j < kGroup; ++j) {
          const uint64_t value = values.at[g * kGroup + j][t];
          mixed =
              kXor ? mixed ^ value * own.at[j] : mixed + value * static_cast<uint32_t>(own.at[j]);
        }
        high[t] = static_cast<uint32_t>(mixed >> 32);
        low[t] = static_cast<uint32_t>(mixed);
      }
    }
  }

  uint32_t high[kTokenTile], low[kTokenTile];
};

}  // namespace

template <SimdLevel Level>
void EmbeddingKernels<Level>::hash_tile(const HashView& hash, const HalvesRemainder* remainders,
                                        const TileWindows& windows, int count, int32_t* ids) {
  const int columns = hash.column_count, groups = hash.groups();
  const TileValues values(hash, windows, count);
  TileMix mix;
  for (int c = 0; c < columns; ++c) {
    const HalvesRemainder remainder = remainders[c];
    const FactorGroup* factors = hash.factors + c * groups;
    if (!hash.use_xor) {
      mix.set<false>(values, count, factors, groups, remainder);
    } else if (c == 0 || __builtin_memcmp(factors, factors - groups, groups * sizeof *factors)) {
      // The heads of one order differ only in their modulus, and share this.
      mix.set<true>(values, count, factors, groups, remainder);
    }
    const uint32_t offset = hash.columns[c].offset, unused = remainder.modulus == 0 ? ~0u : 0;
    uint32_t own_ids[kTokenTile];
    for (int t = 0; t < count; ++t) {
      own_ids[t] = (offset + remainder(mix.high[t], mix.low[t])) |
                   (windows[0][t] == kNoToken ? ~0u : unused);
    }
#pragma GCC unroll 8
    for (int t = 0; t < count; ++t) ids[t * columns + c] = static_cast<int32_t>(own_ids[t]);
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

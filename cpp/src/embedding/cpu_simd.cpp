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

/// `HashColumn::remainder` by a quotient in doubles, since vector units lack the high half of a
/// 64-bit product. A quotient below 2^50 is off by less than 1, which the low 32 bits then show.
struct Divisor {
  static constexpr uint32_t kLeastForAnyValue = 1 << 15;

  explicit Divisor(uint32_t given) : modulus(given), inverse(1.0 / given) {}

  uint32_t remainder(double value, uint32_t low) const {
    const auto quotient = static_cast<uint32_t>(bit_cast<uint64_t>(value * inverse + 0x1p52));
    const uint32_t rest = low - quotient * modulus;
    return min_of(rest, rest + modulus);
  }

  uint32_t modulus;
  double inverse;
};

/// Each token's values combined with one column's factors, before the last remainder.
class TileMix {
 public:
  template <bool kXor>
  void set(const TileValues& values, int count, const FactorGroup* factors, int groups,
           uint32_t modulus) {
    uint64_t mixed[kTokenTile];
    for (int t = 0; t < count; ++t) mixed[t] = 0;
    for (int g = 0; g < groups; ++g) {
      if (!kXor && g > 0) {
        uint32_t rests[kTokenTile];
        remainders(modulus, count, rests);
        for (int t = 0; t < count; ++t) mixed[t] = rests[t];
      }
      const FactorGroup own = factors[g];
      for (int t = 0; t < count; ++t) {
        for (int j = 0; j < kGroup; ++j) {
          const uint64_t value = values.at[g * kGroup + j][t];
          mixed[t] = kXor ? mixed[t] ^ value * own.at[j]
                          : mixed[t] + value * static_cast<uint32_t>(own.at[j]);
        }
        rounded_[t] = to_double(mixed[t]), low_[t] = static_cast<uint32_t>(mixed[t]);
      }
    }
  }

  void remainders(uint32_t modulus, int count, uint32_t* __restrict rests) const {
    // A small modulus takes two steps, the first by a multiple of it.
    const bool small = modulus < Divisor::kLeastForAnyValue;
    const Divisor first(small ? modulus << 16 : modulus);
    for (int t = 0; t < count; ++t) rests[t] = first.remainder(rounded_[t], low_[t]);
    if (!small) return;
    const Divisor second(modulus);
    for (int t = 0; t < count; ++t)
      rests[t] = second.remainder(static_cast<int32_t>(rests[t]), rests[t]);
  }

 private:
  /// As a cast, for which AVX2 has no instruction.
  static double to_double(uint64_t value) {
    const auto high = bit_cast<double>(bit_cast<uint64_t>(0x1p84) | value >> 32);
    const auto low = bit_cast<double>(bit_cast<uint64_t>(0x1p52) | (value & 0xffffffff));
    return high - (0x1p84 + 0x1p52) + low;
  }

  double rounded_[kTokenTile];
  uint32_t low_[kTokenTile];
};

/// Neighbouring columns, whose ids of a token are stored together.
constexpr int kBundle = 4;

void store_bundle(const uint32_t (&bundle)[kBundle][kTokenTile], int count, int columns,
                  int32_t* ids) {
  uint32_t by_token[kTokenTile][kBundle];
  for (int t = 0; t < count; ++t) {
    for (int j = 0; j < kBundle; ++j) by_token[t][j] = bundle[j][t];
  }
#pragma GCC unroll 4
  for (int t = 0; t < count; ++t)
    __builtin_memcpy(ids + t * columns, by_token[t], sizeof *by_token);
}

}  // namespace

template <SimdLevel Level>
void EmbeddingKernels<Level>::hash_tile(const HashView& hash, const TileWindows& windows, int count,
                                        int32_t* ids) {
  const int columns = hash.column_count, groups = hash.groups();
  const TileValues values(hash, windows, count);
  TileMix mix;
  uint32_t bundle[kBundle][kTokenTile];
  for (int c = 0; c < columns; ++c) {
    const HashColumn column = hash.columns[c];
    const uint32_t modulus = max_of(column.modulus, 1u);  // Without one, the offset is -1.
    const FactorGroup* factors = hash.factors + c * groups;
    if (!hash.use_xor) {
      mix.set<false>(values, count, factors, groups, modulus);
    } else if (c == 0 || __builtin_memcmp(factors, factors - groups, groups * sizeof *factors)) {
      // The heads of one order differ only in their modulus, and share this.
      mix.set<true>(values, count, factors, groups, modulus);
    }
    uint32_t* const own = bundle[c % kBundle];
    mix.remainders(modulus, count, own);
    for (int t = 0; t < count; ++t)
      own[t] = (column.offset + own[t]) | (windows[0][t] == kNoToken ? ~0u : 0);
    if (c % kBundle == kBundle - 1) {
      store_bundle(bundle, count, columns, ids + c + 1 - kBundle);
    } else if (c >= columns / kBundle * kBundle) {
      for (int t = 0; t < count; ++t) ids[t * columns + c] = static_cast<int32_t>(own[t]);
    }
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

// Grammar masks, with a bit for each token that is allowed.
#pragma once

#include "core/cpu/simd.h"
#include "core/gpu/runtime.h"
#include "core/views.h"

namespace ngramops::detail {

class Checker;

/// Bits by token. Those past the last word are 0.
struct TokenBits {
  const uint32_t* words = nullptr;
  uint32_t count = 0;  ///< Of words.

  NGRAMOPS_HOST_DEVICE uint32_t word(uint32_t i) const { return i < count ? words[i] : 0; }
  NGRAMOPS_HOST_DEVICE bool has(uint32_t token) const { return word(token / 32) >> token % 32 & 1; }

  /// The bits from that token on, which may be a little below 0.
  NGRAMOPS_HOST_DEVICE uint32_t from(int32_t token) const {
    const uint64_t both = uint64_t{word((token >> 5) + 1)} << 32 | word(token >> 5);
    return static_cast<uint32_t>(both >> (token & 31));
  }
};

struct BitmaskView {
  Matrix masks{};
  Ints rows = Ints::constant(-1);

  NGRAMOPS_HOST_DEVICE bool has(int64_t row) const { return row >= 0 && row < masks.rows; }

  NGRAMOPS_HOST_DEVICE TokenBits mask(int64_t row) const {
    constexpr int64_t kMaxWords = 1 << 26;  // More than any vocabulary has.
    return {masks.row<const uint32_t>(row), static_cast<uint32_t>(min_of(masks.width, kMaxWords))};
  }
};

BitmaskView check_bitmask(Checker& check, const ConstTensorView& bitmask, const char* rows_name,
                          const std::optional<ConstTensorView>& rows);

/// It is also the rule for `check_values`.
struct BitmaskArgs {
  BitmaskView bitmask;
  Matrix in, out;
  FaultLog log;

  template <class Team = void>
  NGRAMOPS_HOST_DEVICE Fault fault(int64_t b) const {
    Fault found;
    found.require_index("rows", b, bitmask.rows[b], INT64_MIN, bitmask.masks.rows - 1);
    return found;
  }
};

template <SimdLevel Level>
struct BitmaskKernels {
  /// Copies a row, with -inf for each token whose bit equals `banned`. `out` may be `in`.
  static void mask_row(const void* in, DType dtype, int64_t width, TokenBits bits, bool banned,
                       void* out);
};

void run_cpu(const BitmaskArgs& args);
void run_cuda(const BitmaskArgs& args, cuda::Stream stream);

}  // namespace ngramops::detail

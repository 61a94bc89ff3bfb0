// What the ops of this family work on: a row's history, and a tile of its logits.
#pragma once

#include "core/checks/faults.h"
#include "core/views.h"

namespace ngramops::detail {

struct RowHistory {
  IdSpan tokens;  ///< From column `start` on.
  int32_t start, length;
  bool live;
  bool faulty;  ///< It is not live because of a bad value, which the results must show.

  NGRAMOPS_HOST_DEVICE int32_t operator[](int32_t i) const { return tokens.token(i); }
};

struct HistoryView {
  Matrix table;
  Ints rows, starts, ends;
  bool may_be_padded;  ///< Trailing negative tokens are no part of a history.

  NGRAMOPS_HOST_DEVICE RowHistory of(int64_t b) const {
    const int64_t row = rows[b], start = starts[b], end = ends[b];
    const bool live = row >= 0 && row < table.rows && min_of(start, end) >= 0 &&
                      max_of(start, end) <= table.width;
    if (!live) return {};
    return {table.ids(row).from(start), static_cast<int32_t>(start),
            static_cast<int32_t>(max_of<int64_t>(end - start, 0)), true};
  }

  NGRAMOPS_HOST_DEVICE void validate(int64_t b, Fault& fault) const {
    const int64_t row = rows[b], start = starts[b], end = ends[b];
    fault.require_index("rows", b, row, 0, table.rows - 1);
    fault.require_index("starts", b, start, 0, table.width);
    fault.require_index("ends", b, end, 0, table.width);
  }

  template <class Team>
  NGRAMOPS_TEAM void drop_padding(RowHistory& row) const {
    if (!may_be_padded || row.length == 0 || row.tokens[row.length - 1] >= 0) [[likely]]
      return;
    auto padding = static_cast<uint32_t>(row.length);
    for (uint32_t first = Team::rank(); first < padding;
         first += Team::kLoadsAhead * Team::size()) {
      NGRAMOPS_UNROLL
      for (int i = 0; i < Team::kLoadsAhead; ++i) {
        const uint32_t back = min_of<uint32_t>(first + i * Team::size(), row.length - 1);
        if (row.tokens[row.length - 1 - back] >= 0) padding = min_of(padding, back);
      }
    }
    row.length -= static_cast<int32_t>(Team::min(padding));
  }
};

/// Tokens [begin, end) of one row. The pointers are to the row's start, and equal in place.
struct LogitTile {
  const char* in;
  char* out;
  int32_t begin, end;
  DType dtype;

  NGRAMOPS_HOST_DEVICE int32_t size() const { return end - begin; }
  NGRAMOPS_HOST_DEVICE int item_bytes() const { return dtype == DType::kFloat32 ? 4 : 2; }
  NGRAMOPS_HOST_DEVICE bool contains(int32_t token) const { return token >= begin && token < end; }

  /// The stored form of `value`, rounded to nearest even.
  NGRAMOPS_HOST_DEVICE uint32_t encode(float value) const {
    if (dtype == DType::kFloat32) return bit_cast<uint32_t>(from_float<float>(value));
    if (dtype == DType::kFloat16) return from_float<Float16>(value).bits;
    return from_float<BFloat16>(value).bits;
  }

  NGRAMOPS_HOST_DEVICE float decode(uint32_t bits) const {
    if (dtype == DType::kFloat32) return bit_cast<float>(bits);
    if (dtype == DType::kFloat16) return to_float(from_bits<Float16>(bits));
    return to_float(from_bits<BFloat16>(bits));
  }

  NGRAMOPS_HOST_DEVICE uint32_t load(int32_t token) const {
    return dtype == DType::kFloat32 ? reinterpret_cast<const uint32_t*>(in)[token]
                                    : reinterpret_cast<const uint16_t*>(in)[token];
  }

  NGRAMOPS_HOST_DEVICE void store(int32_t token, uint32_t bits) const {
    if (dtype == DType::kFloat32) {
      reinterpret_cast<uint32_t*>(out)[token] = bits;
    } else {
      reinterpret_cast<uint16_t*>(out)[token] = static_cast<uint16_t>(bits);
    }
  }

  template <class Team>
  NGRAMOPS_TEAM void fill_with_nan() const {
    NGRAMOPS_NO_UNROLL
    for (int32_t token = begin + Team::rank(); token < end; token += Team::size())
      store(token, ~0u);
  }

  /// Makes `out` equal `in`, ready for sparse edits.
  template <class Team>
  NGRAMOPS_TEAM void copy_through() const {
    if (in == out) return;
    const int64_t offset = int64_t{begin} * item_bytes();
    Team::copy(out + offset, in + offset, int64_t{size()} * item_bytes());
    Team::sync();
  }
};

/// Vocabularies and histories stay below 2^30, so that 32-bit indices have room to step past them.
inline constexpr int64_t kMaxTile = 1 << 30;

/// What an op asks of its launch.
struct LaunchHints {
  int threads;
  int64_t largest_tile;   ///< That its scratch memory allows.
  int64_t logits_edited;  ///< In one row, at most: many are worth spreading over blocks.
  int64_t tokens_read;    ///< Of one row's history, roughly.
};

}  // namespace ngramops::detail

// Which request a token belongs to, what precedes it, and where it is stored.
#pragma once

#include "core/checks/faults.h"
#include "core/views.h"
#include "embedding/hash_rules.h"

namespace ngramops::detail {

/// Token `index` of a request. Padding is not `live`.
struct TokenPlace {
  int64_t element;  ///< In `RequestView::tokens`.
  int64_t index;
  int64_t row, position;
  bool live;
  bool faulty;  ///< Its request has a bad value.
};

/// What an op calls the parts of its requests.
struct RequestNames {
  enum class Of : uint8_t { kOwnOps, kSglangIds, kSglangUpdate };

  const char *counts, *table, *rows, *positions;

  NGRAMOPS_HOST_DEVICE static RequestNames of(Of op) {
    if (op == Of::kOwnOps) return {"counts", "table", "rows", "positions"};
    return {op == Of::kSglangIds ? "exclusive_req_len_sums" : "req_lens", "ne_token_table",
            "row_indices", "column_starts"};
  }
};

struct RequestView {
  IdSpan tokens{};  ///< The whole array; the two strides below place a token.
  int64_t request_stride = 0;
  int64_t token_stride = 0;
  int64_t batch = 0;
  int64_t seq = 0;  ///< Of dense requests.
  int64_t total = 0;
  Ints counts{}, rows{}, positions{};
  Matrix table{};
  bool ragged = false;
  bool has_table = false;
  bool store = false;

  // SGLang's conventions.
  RequestNames::Of naming = RequestNames::Of::kOwnOps;
  bool counts_are_offsets = false;  ///< `counts` is `[batch + 1]` running sums.
  bool tokens_in_table = false;     ///< New tokens are already stored; negative ones are ignored.
  Ints negated{};                   ///< Tokens to store negated.
  int64_t negated_count = 0;

  /// From a request's entry of `counts`, and the next.
  NGRAMOPS_HOST_DEVICE int64_t count_between(int64_t entry, int64_t following) const {
    return counts_are_offsets ? static_cast<int64_t>(static_cast<uint64_t>(following) - entry)
                              : entry;
  }

  NGRAMOPS_HOST_DEVICE int64_t count(int64_t b) const {
    return count_between(counts[b], counts_are_offsets ? counts[b + 1] : 0);
  }

  /// How many flat tokens a ragged request takes. Bounded, so that sums cannot overflow.
  NGRAMOPS_HOST_DEVICE int64_t extent_of(int64_t count) const {
    return clamp_to<int64_t>(count, 0, total + 1);
  }

  /// Token `index` of request `b`, which is token `flat` of the call.
  NGRAMOPS_HOST_DEVICE TokenPlace place(int64_t b, int64_t index, int64_t flat) const {
    // With no branch among the loads, a GPU waits only once.
    const int64_t row = rows[b], position = positions[b], length = count(b);
    const bool in_table = (row < table.rows) & (position >= 0) &
                          (position <= table.width - stored(extent_of(length)));
    const bool fits = (length >= 0) & (length <= (ragged ? total - (flat - index) : seq)) &
                      (in_table | (row < 0) | !has_table);
    const int64_t element =
        ragged ? flat * token_stride : b * request_stride + index * token_stride;
    return {element, index, row, position, fits && row >= 0 && index < length, !fits};
  }

  /// Why request `b` is faulty, whatever the others are.
  NGRAMOPS_HOST_DEVICE Fault fault(int64_t b) const {
    const RequestNames names = RequestNames::of(naming);
    const int64_t length = count(b), row = rows[b], position = positions[b];
    Fault found;
    if (counts_are_offsets) found.require_index(names.counts, b + 1, counts[b + 1], 0, total);
    found.require_index(names.counts, b, length, 0, ragged ? total : seq);
    if (found || row < 0 || !has_table) return found;
    found.require_index(names.rows, b, row, 0, table.rows - 1);
    found.require_index(names.positions, b, position, 0, table.width);
    found.require_index(names.positions, b, position, 0, table.width - stored(length),
                        Fault::Kind::kPosition);
    return found;
  }

  /// The fault of the first ragged request that ends past the last token.
  template <class Team>
  NGRAMOPS_TEAM Fault overflow() const {
    uint64_t mine = 0, all;
    NGRAMOPS_UNROLL_8
    for (int64_t b = Team::rank(); b < batch; b += Team::size()) mine += extent_of(count(b));
    Team::exclusive_sum(mine, all);
    Fault found;
    if (all <= static_cast<uint64_t>(total) || Team::rank() != 0) return found;
    NGRAMOPS_NO_UNROLL
    for (int64_t b = 0, room = total; b < batch && !found; room -= extent_of(count(b++))) {
      found.require_index(RequestNames::of(naming).counts, b, count(b), 0, room);
    }
    return found;
  }

  /// How many columns of the table a request of `length` tokens needs after its past.
  NGRAMOPS_HOST_DEVICE int64_t stored(int64_t length) const {
    return store || tokens_in_table ? length : 0;
  }

  NGRAMOPS_HOST_DEVICE int32_t token_before(const TokenPlace& at, int back) const {
    const int64_t column = at.position + at.index;
    const bool exists = back <= static_cast<int>(min_of<int64_t>(column, kMaxOrder));
    if (!exists) back = 0;
    const bool is_new =
        (back <= static_cast<int>(min_of<int64_t>(at.index, kMaxOrder))) & !tokens_in_table;
    // One load for both, so that a window's loads are all in flight at once.
    const IdSpan source = is_new ? tokens : IdSpan{table.data, table.dtype == DType::kInt64};
    const int64_t own = is_new ? at.element : at.row * table.stride + column;
    const int64_t token = source[own - back * (is_new ? token_stride : 1)];
    return exists ? as_token(token) : -1;
  }

  /// Stores a live token, if tokens are stored. Returns whether it has ids.
  NGRAMOPS_HOST_DEVICE bool accept_token(const TokenPlace& at, int32_t token) const {
    if (store) table.ids(at.row).set(at.position + at.index, stored_form(token));
    return token >= 0 || tokens_in_table;
  }

  /// Admits the token, and writes the values of its `hash.groups()` groups.
  NGRAMOPS_HOST_DEVICE void visit(const HashView& hash, const TokenPlace& at,
                                  WindowGroup* window) const {
    window[0] = {{at.faulty ? kBadToken : kNoToken}};
    if (!at.live) return;
    bool stopped = false;
    NGRAMOPS_NO_UNROLL
    for (int g = 0; g < hash.groups(); ++g) {
      int32_t group[kGroup];
      NGRAMOPS_UNROLL
      for (int j = 0; j < kGroup; ++j)
        group[j] = token_before(at, min_of(g * kGroup + j, hash.order - 1));
      if (g == 0 && !accept_token(at, group[0])) return;
      WindowGroup values;
      hash.with_token_rules([&](const HashView& by) {
        NGRAMOPS_UNROLL
        for (int j = 0; j < kGroup; ++j) values.at[j] = by.value_of(group[j], g * kGroup + j);
      });
      NGRAMOPS_UNROLL
      for (int32_t& value : values.at) {
        stopped |= value == kStop;
        if (stopped) value = hash.pad;
      }
      window[g] = values;
    }
  }

  NGRAMOPS_HOST_DEVICE int64_t stored_form(int32_t token) const {
    NGRAMOPS_NO_UNROLL
    for (int64_t i = 0; i < negated_count; ++i) {
      if (negated[i] == token) return -int64_t{token};
    }
    return token;
  }
};

/// The rule for `check_values`: an item for each request, and then one for the sum of the counts.
struct RequestFaults {
  RequestView requests;

  template <class Team>
  NGRAMOPS_TEAM Fault fault(int64_t item) const {
    return item < requests.batch ? requests.fault(item) : requests.overflow<Team>();
  }
};

}  // namespace ngramops::detail

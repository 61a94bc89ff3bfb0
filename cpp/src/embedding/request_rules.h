// Which request a token belongs to, what precedes it, and where it is stored.
#pragma once

#include "core/views.h"
#include "embedding/hash_rules.h"

namespace ngramops::detail {

/// Token `index` of a request. Padding is not `live`.
struct TokenPlace {
  int64_t element;  ///< In `RequestView::tokens`.
  int64_t index;
  int64_t row, position;
  bool live;
};

struct RequestView {
  Ints tokens{};  ///< With stride 1 over the whole array; the two strides below place a token.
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
  bool counts_are_offsets = false;  ///< `counts` is `[batch + 1]` running sums.
  bool tokens_in_table = false;     ///< New tokens are already stored; negative ones are ignored.
  Ints negated{};                   ///< Tokens to store negated.
  int64_t negated_count = 0;

  NGRAMOPS_HOST_DEVICE int64_t count(int64_t b) const {
    if (!counts_are_offsets) return counts[b];
    return static_cast<int64_t>(static_cast<uint64_t>(counts[b + 1]) - counts[b]);
  }

  /// How many flat tokens a ragged request takes. Bounded, so that sums cannot overflow.
  NGRAMOPS_HOST_DEVICE int64_t extent(int64_t b) const {
    return clamp_to<int64_t>(count(b), 0, total + 1);
  }

  /// Token `index` of request `b`, which is token `flat` of the call.
  NGRAMOPS_HOST_DEVICE TokenPlace place(int64_t b, int64_t index, int64_t flat) const {
    const int64_t length = count(b), row = rows[b], position = has_table ? positions[b] : 0;
    bool live = row >= 0 && index < length && length <= (ragged ? total - (flat - index) : seq);
    if (live && has_table) {
      const int64_t needed = store || tokens_in_table ? length : 0;
      live = row < table.rows && position >= 0 && position <= table.width - needed;
    }
    const int64_t element =
        ragged ? flat * token_stride : b * request_stride + index * token_stride;
    return {element, index, row, position, live};
  }

  NGRAMOPS_HOST_DEVICE int32_t token_before(const TokenPlace& at, int back) const {
    if (back <= at.index && !tokens_in_table) {
      return as_token(tokens[at.element - back * token_stride]);
    }
    const int64_t column = at.position + at.index - back;
    return column >= 0 ? table.ids(at.row).token(column) : -1;
  }

  /// Entry `back` of the token's window. Asking for entry 0 also stores the token.
  NGRAMOPS_HOST_DEVICE int32_t visit(const HashView& hash, const TokenPlace& at, int back) const {
    if (!at.live) return kNoToken;
    const int32_t token = token_before(at, back);
    if (back == 0 && store) table.ids(at.row).set(at.position + at.index, stored_form(token));
    return back == 0 && token < 0 && !tokens_in_table ? kNoToken : hash.value_of(token, back);
  }

  NGRAMOPS_HOST_DEVICE int64_t stored_form(int32_t token) const {
    NGRAMOPS_NO_UNROLL
    for (int64_t i = 0; i < negated_count; ++i) {
      if (negated[i] == token) return -int64_t{token};
    }
    return token;
  }
};

}  // namespace ngramops::detail

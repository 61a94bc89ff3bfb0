// Where one slot's arrays are. A GPU block that records a token keeps this in shared memory: its
// threads would each take longer to work the addresses out than to use them, and would spill them.
#pragma once

#include "serving/slot.h"

namespace ngramops::detail {

template <class Team>
NGRAMOPS_TEAM void set_token_bit(uint32_t* plane, int32_t token) {
  Team::set_bits(plane + token / 32, 1u << token % 32);
}

/// SamplerView describes the members.
struct SlotView {
  NGRAMOPS_HOST_DEVICE static SlotView of(const SamplerView& view, int64_t slot,
                                          const Request& request) {
    return {.vocab = view.vocab,
            .max_len = view.max_len,
            .plane_words = view.plane_words,
            .record = view.records + slot,
            .history = view.history(slot),
            .length = view.lengths + slot,
            .finished = view.finished + slot,
            .hidden = view.hidden(slot),
            .banned = view.banned(slot),
            .list = view.list(slot),
            .entries_by_column = view.entries_of(slot),
            .repeat_penalties = view.penalties_of(slot),
            .lists = view.lists_of(request)};
  }

  NGRAMOPS_HOST_DEVICE bool has_token(int64_t token) const { return token >= 0 && token < vocab; }

  NGRAMOPS_HOST_DEVICE ListedTokens listed(const Request& request, const Progress& progress) const {
    const int32_t biased = request.sizes.biased;
    return {lists.biased,     list,   lists.biased_penalties,
            repeat_penalties, biased, biased + progress.counted};
  }

  /// Any member may call it.
  template <class Team>
  NGRAMOPS_TEAM void ban(int32_t token) const {
    set_token_bit<Team>(banned, token), set_token_bit<Team>(hidden, token);
  }

  int32_t vocab, max_len, plane_words;
  SlotRecord* record;
  int32_t *history, *length;
  uint8_t* finished;
  uint32_t *hidden, *banned;
  TokenCount* list;
  int32_t* entries_by_column;
  uint32_t* repeat_penalties;
  RequestLists lists;
};

}  // namespace ngramops::detail

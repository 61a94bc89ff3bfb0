// What a request and a grammar do to one row of logits.
#pragma once

#include "masking/bitmask.h"
#include "masking/penalty.h"
#include "serving/slot.h"

namespace ngramops::detail {

/// All zeros edits nothing.
struct RowEdits {
  /// A listed token, and all that its value needs but the logit.
  struct Entry {
    TokenCount count;
    TokenBias bias;
  };

  NGRAMOPS_HOST_DEVICE static RowEdits of(const SamplerView& view, int64_t slot,
                                          const SlotRecord& record, const BitmaskView& bitmask,
                                          int64_t mask_row) {
    const Request& request = record.request;
    const RequestLists lists = view.lists_of(request);
    const bool masked = bitmask.has(mask_row);
    const auto plane = [&](const uint32_t* words, bool any) {
      return TokenBits{words, static_cast<uint32_t>(any ? view.plane_words : 0)};
    };
    return {.hidden = plane(view.hidden(slot), record.has_bans() | (record.listed() > 0)),
            .banned = plane(view.banned(slot), record.has_bans()),
            .allowed = masked ? bitmask.mask(mask_row) : TokenBits{},
            .biased = lists.biased,
            .biases = lists.biases,
            .counted = view.list(slot),
            .biased_penalties = lists.biased_penalties,
            .counted_penalties = view.penalties_of(slot),
            .biased_count = request.sizes.biased,
            .count = record.listed(),
            .repetition = request.repetition,
            .presence = request.presence,
            .frequency = request.frequency,
            .masked = masked,
            .holds_ends = record.progress.length - request.prompt_length < request.min_tokens};
  }

  /// Makes it read the planes, which now have bans.
  NGRAMOPS_HOST_DEVICE void read_planes(const SamplerView& view) {
    hidden.count = banned.count = view.plane_words;
  }

  NGRAMOPS_HOST_DEVICE bool any() const { return masked | (hidden.count > 0); }

  /// The biased ones come first.
  NGRAMOPS_HOST_DEVICE Entry entry(int32_t i) const {
    const bool has_bias = i < biased_count;
    return {*(has_bias ? biased + i : counted + (i - biased_count)),
            has_bias ? biases[i] : TokenBias{}};
  }

  NGRAMOPS_HOST_DEVICE bool bans(int32_t token) const {
    return banned.has(token) | (masked & !allowed.has(token));
  }

  /// Of entry `i`, if nothing `bans` it. A banned one may pass -inf as its logit.
  NGRAMOPS_HOST_DEVICE float value(int32_t i, const Entry& listed, float logit) const {
    const uint32_t tally = listed.count.tally;
    const float with_bias = logit + listed.bias.bias;
    float penalized =
        penalize(with_bias, tally / TokenCount::kOneOutput, repetition, presence, frequency);
    if (tally & TokenCount::kRepeats) [[unlikely]] {
      const uint32_t bits =
          *(i < biased_count ? biased_penalties + i : counted_penalties + (i - biased_count));
      penalized = lower_by(bit_cast<float>(bits), penalized, -kLargestPenalty);
    }
    return holds_ends && listed.bias.ends ? -kInfinity : tally ? penalized : with_bias;
  }

  TokenBits hidden, banned;
  TokenBits allowed;  ///< By the grammar, if `masked`.
  const TokenCount* biased;
  const TokenBias* biases;
  const TokenCount* counted;
  const uint32_t *biased_penalties, *counted_penalties;  ///< Of DRY.
  int32_t biased_count, count;
  float repetition, presence, frequency;
  bool masked;
  bool holds_ends;  ///< The output is shorter than `min_tokens`.
};

}  // namespace ngramops::detail

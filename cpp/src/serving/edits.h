// What a request and a grammar do to one row of logits.
#pragma once

#include "masking/bitmask.h"
#include "masking/penalty.h"
#include "serving/slot_view.h"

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
    const bool masked = bitmask.has(mask_row);
    const auto plane = [&](const uint32_t* words, bool any) {
      return TokenBits{words, static_cast<uint32_t>(any ? view.plane_words : 0)};
    };
    return {.hidden = plane(view.hidden(slot), record.has_bans() | (record.listed() > 0)),
            .banned = plane(view.banned(slot), record.has_bans()),
            .allowed = masked ? bitmask.mask(mask_row) : TokenBits{},
            .listed = SlotView::of(view, slot, request).listed(request, record.progress),
            .biases = view.lists_of(request).biases,
            .repetition = request.repetition,
            .presence = request.presence,
            .frequency = request.frequency,
            .only_lowers = request.penalties_only_lower(),
            .masked = masked,
            .holds_ends = record.progress.length - request.prompt_length < request.min_tokens};
  }

  /// Makes it read the planes, which now have bans.
  NGRAMOPS_HOST_DEVICE void read_planes(const SamplerView& view) {
    hidden.count = banned.count = view.plane_words;
  }

  NGRAMOPS_HOST_DEVICE bool any() const { return masked | (hidden.count > 0); }

  NGRAMOPS_HOST_DEVICE Entry entry(int32_t i) const {
    return {listed[i], i < listed.biased_count ? biases[i] : TokenBias{}};
  }

  /// False only if the entry's value is below `least`, given that its logit is at most `logit`.
  NGRAMOPS_HOST_DEVICE bool may_reach(const Entry& given, float logit, float least) const {
    return !only_lowers | !(logit + given.bias.bias < least);
  }

  NGRAMOPS_HOST_DEVICE bool bans(int32_t token) const {
    return banned.has(token) | (masked & !allowed.has(token));
  }

  /// Of entry `i`, if nothing `bans` it. A banned one may pass -inf as its logit.
  NGRAMOPS_HOST_DEVICE float value(int32_t i, const Entry& given, float logit) const {
    const uint32_t tally = given.count.tally;
    const float with_bias = logit + given.bias.bias;
    float penalized =
        penalize(with_bias, tally / TokenCount::kOneOutput, repetition, presence, frequency);
    if (tally & TokenCount::kRepeats) [[unlikely]]
      penalized = lower_by(bit_cast<float>(listed.penalty(i)), penalized, -kLargestPenalty);
    return holds_ends && given.bias.ends ? -kInfinity : tally ? penalized : with_bias;
  }

  TokenBits hidden, banned;
  TokenBits allowed;  ///< By the grammar, if `masked`.
  ListedTokens listed;
  const TokenBias* biases;
  float repetition, presence, frequency;
  bool only_lowers;  ///< No penalty raises a logit.
  bool masked;
  bool holds_ends;  ///< The output is shorter than `min_tokens`.
};

}  // namespace ngramops::detail

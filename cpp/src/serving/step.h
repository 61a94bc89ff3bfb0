// The checked arguments of `Sampler.step`, and the parts of a row's work that both devices share.
#pragma once

#include "sampling/scores/outputs.h"
#include "serving/batch_slots.h"
#include "serving/draw.h"
#include "serving/text_follower.h"

namespace ngramops::detail {

/// What a token has changed of its slot's record.
struct Recorded {
  Progress progress;
  TextProgress text;
};

/// What a team shares to record a step's token.
struct Recorder {
  /// On a GPU, the last warps each take a part. The first has the writer's work for one member.
  template <class Team, class Body>
  NGRAMOPS_TEAM static void for_own_parts(int count, const Body& body) {
    const int from_end = Team::size() - 1 - Team::rank();
    if (from_end % 32 != 0) return;
    NGRAMOPS_NO_UNROLL
    for (int part = from_end / 32; part < count; part += ceil_div(Team::size(), 32)) body(part);
  }

  /// It needs no token, so it can come early. A barrier must follow.
  template <class Team>
  NGRAMOPS_TEAM void open(const SamplerView& view, int64_t index, const Request& request) {
    for_own_parts<Team>(1 + request.follows_text * TextRules::kParts, [&](int part) {
      part == 0 ? void(slot = SlotView::of(view, index, request))
                : rules.open(part - 1, view, request);
    });
  }

  /// A negative token stands for none. `kUpkeep` is SlotWriter's.
  template <class Team, Upkeep kUpkeep = Upkeep::kAll>
  NGRAMOPS_TEAM Recorded push(const SlotRecord& record, int32_t token) {
    const bool follows_text = kUpkeep != Upkeep::kCounts && record.request.follows_text;
    if (follows_text)
      for_own_parts<Team>(TextRules::kParts,
                          [&](int part) { fed.read(part, rules, record, token); });
    SlotWriter<Team, kUpkeep> writer(slot, record);
    writer.push(token);
    TextProgress text{};
    if constexpr (kUpkeep != Upkeep::kCounts) {
      if (follows_text)
        text = TextFollower<Team, kUpkeep>(slot, rules, record, writer, record.progress.length)
                   .follow_one(token, fed);
    }
    writer.store(text, Team::size() / 2);  // On a GPU, other warps store the results meanwhile.
    return {writer.progress(), text};
  }

  SlotView slot;
  TextRules rules;
  TokenText fed;
};

/// It is also the rule for `check_values`.
struct SamplerStepArgs {
  SamplerView view;
  Matrix logits;  ///< As wide as the vocabulary.
  BatchSlots slots;
  Ints logits_rows;
  BitmaskView bitmask;
  bool processed;  ///< Log-probabilities are under the distribution that is drawn from.
  Ints tokens, finished, stops, excess;
  ScoreOutputs scores;
  FaultLog log;

  template <class Team>
  NGRAMOPS_TEAM Fault fault(int64_t b) const {
    const int64_t logits_row = logits_rows[b], mask_row = bitmask.rows[b];
    Fault found;
    slots.validate<Team>(b, found);
    if (slots[b] < 0) return found;
    found.require_index("logits_rows", b, logits_row, INT64_MIN, logits.rows - 1);
    found.require_index("bitmask_rows", b, mask_row, INT64_MIN, bitmask.masks.rows - 1);
    return found;
  }

  /// The parameters of the record's next draw.
  NGRAMOPS_HOST_DEVICE RowParams params_of(const SlotRecord& record) const {
    RowParams params = record.request.params;
    params.u = next_draw(record);
    if (processed && record.request.logprobs >= 0) params.goal = Goal::kTokenAndLogProbs;
    return params;
  }

  /// For a row that is not read.
  template <class Team>
  NGRAMOPS_TEAM void store_idle(int64_t b, uint8_t flags, const TextProgress& text = {}) const {
    if (Team::rank() == 0) store(b, -1, flags, text);
    scores.store_nothing<Team>(b);
  }

  /// For a row that was read: all but the scores that it asks for.
  template <class Team>
  NGRAMOPS_TEAM void store_step(int64_t b, const SlotRecord& record, int32_t token,
                                const Recorded& recorded) const {
    if (Team::rank() == Team::size() - 1)
      store(b, token, recorded.progress.finished, recorded.text);
    if (token < 0 || record.request.logprobs < 0) scores.store_nothing<Team>(b);
  }

  NGRAMOPS_HOST_DEVICE void store(int64_t b, int32_t token, uint8_t flags,
                                  const TextProgress& text) const {
    tokens.set(b, token), finished.set(b, flags);
    stops.set(b, text.stop_number - 1), excess.set(b, text.excess);
  }
};

void run_cpu(const SamplerStepArgs& args);
void run_cuda(const SamplerStepArgs& args, cuda::Stream stream);

}  // namespace ngramops::detail

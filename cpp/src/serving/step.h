// The checked arguments of `Sampler.step`, and the parts of a row's work that both devices share.
#pragma once

#include "sampling/scores/outputs.h"
#include "serving/batch_slots.h"
#include "serving/draw.h"
#include "serving/text_follower.h"

namespace ngramops::detail {

/// What a step reports of its slot.
struct Recorded {
  NGRAMOPS_HOST_DEVICE Recorded(uint8_t flags, const TextProgress& text)
      : finished(flags), stop(text.stop_number - 1), excess(text.excess) {}

  int32_t finished, stop, excess;
};

/// Of a step, which has no token if it is negative. `kSimple` is SlotWriter's. The members share
/// `fed`, as scratch.
template <class Team, bool kSimple = false>
NGRAMOPS_TEAM Recorded record_token(const SamplerView& view, int64_t slot, const SlotRecord& record,
                                    int32_t token, TokenText& fed) {
  const bool follows_text = !kSimple && record.request.follows_text;
  // The first warp has the writer's work for one member, so the last ones take these.
  if (const int from_end = Team::size() - 1 - Team::rank(); follows_text && from_end % 32 == 0) {
    NGRAMOPS_NO_UNROLL
    for (int part = from_end / 32; part < TokenText::kParts; part += ceil_div(Team::size(), 32))
      fed.read(part, view, record, token);
  }
  SlotWriter<Team, kSimple> writer(view, slot, record);
  writer.push(token);
  TextProgress text{};
  if constexpr (!kSimple) {
    if (follows_text)
      text = TextFollower<Team>(view, slot, record, writer, record.progress.length)
                 .follow_one(token, fed);
  }
  writer.store(text, Team::size() / 2);  // On a GPU, other warps store the results meanwhile.
  return {writer.progress().finished, text};
}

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
    if (Team::rank() == 0) store(b, -1, {flags, text});
    scores.store_nothing<Team>(b);
  }

  /// For a row that was read: all but the scores that it asks for.
  template <class Team>
  NGRAMOPS_TEAM void store_step(int64_t b, const SlotRecord& record, int32_t token,
                                Recorded recorded) const {
    if (Team::rank() == Team::size() - 1) store(b, token, recorded);
    if (token < 0 || record.request.logprobs < 0) scores.store_nothing<Team>(b);
  }

  NGRAMOPS_HOST_DEVICE void store(int64_t b, int32_t token, Recorded recorded) const {
    tokens.set(b, token), finished.set(b, recorded.finished);
    stops.set(b, recorded.stop), excess.set(b, recorded.excess);
  }
};

void run_cpu(const SamplerStepArgs& args);
void run_cuda(const SamplerStepArgs& args, cuda::Stream stream);

}  // namespace ngramops::detail

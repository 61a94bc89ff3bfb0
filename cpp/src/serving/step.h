// The checked arguments of `Sampler.step`, and the parts of a row's work that both devices share.
#pragma once

#include "sampling/scores/outputs.h"
#include "serving/batch_slots.h"
#include "serving/draw.h"
#include "serving/text_follower.h"

namespace ngramops::detail {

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

  /// The parameters of the record's next draw, but for its random number.
  NGRAMOPS_HOST_DEVICE RowParams params_of(const SlotRecord& record) const {
    RowParams params = record.request.params;
    if (processed && record.request.logprobs >= 0) params.goal = Goal::kTokenAndLogProbs;
    return params;
  }

  /// For a row that is not read.
  template <class Team>
  NGRAMOPS_TEAM void store_idle(int64_t b, uint8_t flags, const TextProgress& text = {}) const {
    if (Team::rank() == 0) store(b, -1, flags, text);
    scores.store_nothing<Team>(b);
  }

  /// Records the token, which is negative if there is none, and stores all but its scores.
  template <class Team>
  NGRAMOPS_TEAM void commit(int64_t b, int64_t slot, const SlotRecord& record,
                            int32_t token) const {
    SlotWriter<Team> writer(view, slot, record);
    writer.push(token);
    const TextProgress text = follow_text(view, slot, record, writer, record.progress.length);
    // On a GPU, different warps make these stores.
    writer.store(text, Team::size() / 2);
    if (Team::rank() == Team::size() - 1) store(b, token, writer.progress().finished, text);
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

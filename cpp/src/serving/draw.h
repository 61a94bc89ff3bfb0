// From an edited row to its token, in as many passes as the request needs.
#pragma once

#include "sampling/random.h"
#include "sampling/xtc.h"
#include "serving/controls.h"
#include "serving/edits.h"

namespace ngramops::detail {

NGRAMOPS_HOST_DEVICE Fraction next_draw(const SlotRecord& record, uint32_t substream = 0) {
  return seeded_draw(record.request.seed, record.progress.length, 0, substream);
}

/// Whether the next token is the thinking budget's.
NGRAMOPS_HOST_DEVICE bool is_forced(const SlotRecord& record, const RowEdits& edits) {
  return record.text.is_forced && (!edits.masked || edits.allowed.has(record.text.forced_token));
}

/// `Row` is a back end's edited row. It has the members of CpuPasses, and these:
///
///   edits()                  its RowEdits
///   ban(token)               for any one thread: bans the token for this step
///   end_bans(), free_ends()  the next pass sees those bans, or the end tokens
template <class Row>
NGRAMOPS_TEAM void reshape(Row& row, const SamplerView& view, const SlotRecord& record,
                           RowParams& params) {
  const Controls& controls = controls_of(view, record.request);
  if (controls.top_n_sigma > 0 && !params.is_greedy())
    params.limit_top_k(row.count_within(controls.top_n_sigma));
  if (params.is_greedy() || next_draw(record, 1).units > controls.xtc_probability.units) return;
  const SampleResult kept = row.pass(params.for_kept_set());
  if (!kept.keeps_any) return;
  exclude_top_choices(row.kept_tokens(kept, params), controls.xtc_threshold, params,
                      [&](int32_t token) { row.ban(token); });
  row.end_bans();
}

/// The result's `last_kept` bounds the tokens that log-probabilities may list.
/// `draw(row, params)` is a pass, or what takes its place.
template <class Row, class Draw>
NGRAMOPS_TEAM SampleResult draw_token(Row& row, const SamplerView& view, const SlotRecord& record,
                                      const RowParams& given, const Draw& draw) {
  if (is_forced(record, row.edits())) return {.token = record.text.forced_token};
  RowParams params;
  SampleResult drawn;
  for (;; row.free_ends()) {
    params = given;
    if (record.request.reshapes) reshape(row, view, record, params);
    drawn = draw(row, params);
    if (drawn.token >= 0 || drawn.value != -kInfinity || !row.edits().holds_ends) break;
  }
  const bool lists_kept =
      drawn.token >= 0 && params.goal == Goal::kTokenAndLogProbs && record.request.logprobs > 0;
  drawn.last_kept = lists_kept ? row.pass(params.for_kept_set()).last_kept : kMaxSortKey;
  return drawn;
}

}  // namespace ngramops::detail

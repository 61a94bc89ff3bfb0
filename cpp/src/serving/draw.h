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

/// Turns the filters that the machine lacks into bans and a top-k, since each keeps the first few
/// tokens. `Row` is a back end's edited row. It has the members of CpuPasses, and these:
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
  if (controls.min_p_first && !params.is_greedy()) {
    RowParams filter = params.for_kept_set();
    filter.drop_top_p();
    const SampleResult kept = row.pass(filter);
    if (kept.keeps_any) params.top_k = row.kept_tokens(kept, filter).count(), params.min_p = 0;
  }
  const bool excludes = next_draw(record, 1).units <= controls.xtc_probability.units;
  if (params.is_greedy() || !(excludes || controls.temperature_last)) return;
  RowParams filter = params.for_kept_set();
  if (controls.temperature_last) filter.temperature = 1, filter.factor = kLog2E;
  const SampleResult kept = row.pass(filter);
  if (!kept.keeps_any) return;
  const auto tokens = row.kept_tokens(kept, filter);
  const int32_t count = params.has_filters() ? tokens.count() : 0;
  int32_t dropped = 0;
  if (excludes) {
    dropped =
        exclude_top_choices(tokens, controls.xtc_threshold, [&](int32_t token) { row.ban(token); });
  }
  if (dropped > 0) row.end_bans();
  if (count > 0 && (dropped > 0 || controls.temperature_last))
    params.top_k = count - dropped, params.min_p = 0, params.drop_top_p();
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

#include "serving/cpu/top_k_step.h"

#include <array>

#include "sampling/state_machine.h"

namespace ngramops::detail {

std::optional<SampleResult> draw_from_raw_row(CpuRow& row, const void* logits,
                                              const RowEdits& edits, const RowParams& params) {
  // A grammar seldom leaves enough of the best tokens.
  if (edits.masked || !params.starts_with_top_k() || params.top_k > kMaxSortedTopK) return {};
  constexpr int32_t kSpare = 16;  // With as many again, for those that the edits push down.
  const RowStats raw = row.first_pass(logits, {.top_k = 2 * params.top_k + kSpare});
  if (!(raw.best > -kInfinity)) return {};
  const KeyCodec<float> codec = row.codec();
  const KeyRange range = raw.candidates.intersect({0, codec.last_above(-kInfinity)});
  const float least = codec.value(range.last);

  const std::span<const SortKey> best_raw = row.members(range);
  std::vector<SortKey> sort_keys;
  sort_keys.reserve(best_raw.size() + kSpare);
  // By a token's low bits, whether its logit is worth reading from the row, which outgrows L1.
  std::array<bool, 2048> suspects;
  suspects.fill(!edits.only_lowers);
  for (const SortKey sort_key : best_raw) {
    const uint32_t token = codec.position(sort_key);
    if (edits.hidden.has(token))
      suspects[token % suspects.size()] = true;
    else
      sort_keys.push_back(sort_key);
  }
  bool has_nan = false;
  const auto evaluate = [&](int32_t i, int32_t token) __attribute__((noinline)) {
    if (edits.bans(token)) return;
    const float value = edits.value(i, edits.entry(i), row.values()[token]);
    has_nan |= value != value;
    if (value >= least) sort_keys.push_back(codec.encode(value, token));
  };
  edits.listed.for_each<SerialTeam>([&, edits, values = row.values()](int32_t i, TokenCount entry) {
    if (i < edits.listed.biased_count || (suspects[entry.token % suspects.size()] &&
                                          edits.may_reach({entry}, values[entry.token], least)))
        [[unlikely]]
      evaluate(i, entry.token);
  });
  if (has_nan || std::ssize(sort_keys) < params.top_k) return {};

  const SearchResult top = row.sort_first(sort_keys, params.top_k);
  SamplingStateMachine machine(row, params, {codec.value(row.sorted_top_k().sort_keys[0])});
  machine.advance(row, params, top);  // From a sorted list, it has no further task.
  return machine.result(row, params, machine.last());
}

}  // namespace ngramops::detail

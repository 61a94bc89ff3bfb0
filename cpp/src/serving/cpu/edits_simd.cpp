#include "serving/cpu/edits_simd.h"

namespace ngramops::detail {

template <SimdLevel Level>
void EditKernels<Level>::edit_listed(const RowEdits edits, float* row) {
  const ListedTokens& listed = edits.listed;
  for (int32_t i = 0; i < listed.biased_count; ++i) {
    const RowEdits::Entry entry = edits.entry(i);
    row[entry.count.token] = edits.value(i, entry, row[entry.count.token]);
  }
  // The others have no bias, and few have a penalty from DRY. Without those two, the loop in the
  // middle is vectorised, and so has no branch on a token's count to mispredict.
  constexpr int32_t kRun = 128;
  for (int32_t first = listed.biased_count; first < listed.count; first += kRun) {
    const TokenCount* const run = &listed[first];
    const int32_t size = min_of(kRun, listed.count - first);
    float logits[kRun], values[kRun];
    for (int32_t i = 0; i < size; ++i) logits[i] = row[run[i].token];
    for (int32_t i = 0; i < size; ++i)
      values[i] = edits.value(0, {{0, run[i].tally & ~TokenCount::kRepeats}}, logits[i]);
    for (int32_t i = 0; i < size; ++i) {
      const bool repeats = run[i].tally & TokenCount::kRepeats;
      row[run[i].token] = repeats ? edits.value(first + i, {run[i]}, logits[i]) : values[i];
    }
  }
}

template struct EditKernels<kCompiledLevel>;

}  // namespace ngramops::detail

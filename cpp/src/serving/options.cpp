// The limits of a sampler's options, and the memory that they need.
#include <algorithm>

#include "sampling/checks.h"
#include "serving/request.h"

namespace ngramops {
namespace detail {
namespace {

/// With the plane of `allowed_token_ids`, room for about 500 biases and 200 bad words in each slot.
constexpr int64_t kDefaultListBytes = 13 << 10, kLeastDefaultPool = 1 << 20;
/// With a vocabulary, more for each slot's strings, and for some 20,000 that all of them share.
constexpr int64_t kDefaultStringBytes = 16 << 10, kDefaultSharedBytes = 4 << 20;
constexpr int64_t kMaxSlots = 1 << 24, kMaxPoolBytes = int64_t{1} << 40;

void check_reasoning(const Checker& check, const Reasoning& reasoning, int64_t vocab) {
  for (const std::vector<int64_t>* ids : {&reasoning.start, &reasoning.end}) {
    check.require_range("the length of a reasoning sequence", std::ssize(*ids), 1,
                        Reasoning::kMaxTokens);
    for (const int64_t token : *ids) require_token(check, "reasoning", token, vocab);
  }
  if (!std::ranges::search(reasoning.end, reasoning.start).empty())
    check.fail("the end sequence of reasoning must not contain its start sequence");
}

}  // namespace

int64_t pool_begin(const SamplerView& view, const SamplerOptions& options) {
  if (!options.vocabulary) return 0;
  const int64_t bytes = std::ssize(VocabularyTables::of(*options.vocabulary).copies.host());
  return view.vocabulary_offset + round_up(bytes, kSlotAlignment);
}

}  // namespace detail

int64_t SamplerOptions::memory_bytes() const {
  using namespace detail;
  const Checker check("Sampler", {});
  check.require_range("slots", slots, 0, kMaxSlots);
  check.require_range("vocab_size", vocab_size, 1, kMaxSamplingVocab);
  check.require_range("max_len", max_len, 1, kMaxTile);
  check.require_range("max_logprobs", max_logprobs, 0, kMaxTopTokens);
  for (const int64_t token : eos_token_ids)
    require_token(check, "eos_token_ids", token, vocab_size);
  if (reasoning) check_reasoning(check, *reasoning, vocab_size);
  const SamplerView view(slots, vocab_size, max_len, nullptr);
  const int64_t usual = slots * (4 * view.plane_words + kDefaultListBytes) +
                        (vocabulary ? slots * kDefaultStringBytes + kDefaultSharedBytes : 0);
  if (pool_bytes) check.require_range("pool_bytes", *pool_bytes, 0, kMaxPoolBytes);
  return view.bytes_before_pool + pool_begin(view, *this) +
         round_up(pool_bytes.value_or(std::max(usual, kLeastDefaultPool)), kSlotAlignment);
}

}  // namespace ngramops

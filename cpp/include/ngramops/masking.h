// Logit edits and look-ups that depend on a row's token history.
#pragma once

#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "ngramops/context.h"
#include "ngramops/tensor.h"

namespace ngramops {

namespace detail {
struct TrieTables;
}

/// A set of token phrases. Immutable; copies share their tables. Queued work and
/// captured graphs keep those that they use alive.
class TokenTrie {
 public:
  /// Phrase `i` is `tokens[offsets[i]:offsets[i + 1]]`, up to its first -1. Empty phrases are
  /// skipped. Duplicates count once, with the first one's index and the last one's value.
  struct Phrases {
    std::vector<int32_t> tokens{};
    std::vector<int64_t> offsets{0};
    std::optional<std::vector<float>> values{};
    std::optional<std::vector<int32_t>> groups{};

    void add(std::span<const int32_t> phrase) {
      tokens.insert(tokens.end(), phrase.begin(), phrase.end());
      offsets.push_back(std::ssize(tokens));
    }
  };

  explicit TokenTrie(const Phrases& phrases);

  /// Phrases that build an equal trie. Those that were skipped come back empty.
  Phrases phrases() const;

  int64_t num_phrases() const;  ///< Distinct and not empty.
  int64_t num_nodes() const;
  int64_t nbytes() const;

  /// Uploads the trie now rather than at first use.
  void prepare(Device device) const;

 private:
  friend struct detail::TrieTables;
  std::shared_ptr<const detail::TrieTables> tables_;
};

/// Row `b`'s history is `tokens[rows[b], starts[b]:ends[b]]`; by default, all of row `b`. Without
/// `ends`, negative tokens at the end of a row are padding.
struct History {
  ConstTensorView tokens{};
  std::optional<ConstTensorView> rows{};
  PerRow<int64_t> starts = 0;
  std::optional<PerRow<int64_t>> ends{};
};

struct MaskOptions {
  bool reverse = false;
  float fill = -std::numeric_limits<float>::infinity();
};

struct RepeatOptions {
  PerRow<int64_t> n = 0;
  PerRow<int64_t> window = 0;
  std::optional<ConstTensorView> exempt{};
};

struct Penalties {
  PerRow<float> repetition = 1.0f;
  PerRow<float> presence = 0.0f;
  PerRow<float> frequency = 0.0f;
  PerRow<int64_t> output_starts = 0;
};

struct RepeatPenalty {
  PerRow<float> multiplier = 0.0f;
  PerRow<float> base = 1.75f;
  PerRow<int64_t> allowed_length = 2;
  PerRow<int64_t> window = 0;  ///< If above 0, only that many of the last tokens count.
  std::optional<ConstTensorView> breakers{};  ///< Token ids.
};

struct DraftOptions {
  int64_t count = 0;
  int64_t max_n = 4;
  int64_t min_n = 1;
  bool latest = true;
  std::optional<int64_t> end_token{};
};

// `logits` and `out` are `[batch, vocab]`, and may be one array. `groups` picks each row's phrases.

/// Fills the tokens that continue a phrase from a non-empty suffix of the history, or the others.
void mask_continuations(const ConstTensorView& logits, const TokenTrie& trie,
                        const History& history, const PerRow<int64_t>& groups,
                        const MaskOptions& options, const TensorView& out,
                        const Context& context = {});

/// Bans the tokens that would complete a phrase.
void ban_phrases(const ConstTensorView& logits, const TokenTrie& trie, const History& history,
                 const PerRow<int64_t>& groups, const TensorView& out, const Context& context = {});

/// Adds each phrase's value to the token that would complete it.
void bias_phrases(const ConstTensorView& logits, const TokenTrie& trie, const History& history,
                  const PerRow<int64_t>& groups, const TensorView& out,
                  const Context& context = {});

/// Keeps the tokens with which the whole history stays a prefix of a phrase, and `end_token` if it
/// is a whole phrase or off the trie.
void allow_phrases(const ConstTensorView& logits, const TokenTrie& trie, const History& history,
                   const PerRow<int64_t>& groups, int64_t end_token, const TensorView& out,
                   const Context& context = {});

/// Bans the tokens that would repeat an n-gram.
void ban_repeats(const ConstTensorView& logits, const History& history,
                 const RepeatOptions& options, const TensorView& out, const Context& context = {});

/// Penalises each distinct token of the history once.
void apply_penalties(const ConstTensorView& logits, const History& history,
                     const Penalties& penalties, const TensorView& out,
                     const Context& context = {});

/// DRY. Let `m` be the longest suffix with no breaker that a token has followed before. From
/// `allowed_length` on, it loses `multiplier * base^(m - allowed_length)`, unless it is a breaker.
void penalize_repeats(const ConstTensorView& logits, const History& history,
                      const RepeatPenalty& penalty, const TensorView& out,
                      const Context& context = {});

/// Bans each token `t` unless bit `t % 32` of word `t / 32` of its row's mask is set. `bitmask` is
/// int32 `[masks, words]`. Row `b` uses mask `rows[b]`, by default `b`; a negative one bans
/// nothing.
void apply_bitmask(const ConstTensorView& logits, const ConstTensorView& bitmask,
                   const std::optional<ConstTensorView>& rows, const TensorView& out,
                   const Context& context = {});

/// Writes the end column and the index of the first phrase to end after column `since`, or -1s.
void find_phrases(const TokenTrie& trie, const History& history, const PerRow<int64_t>& groups,
                  const PerRow<int64_t>& since, const TensorView& ends, const TensorView& phrases,
                  const Context& context = {});

/// Writes `[batch, count]`: what followed an earlier occurrence of the history's longest suffix.
void propose_draft(const History& history, const DraftOptions& options, const TensorView& out,
                   const Context& context = {});

}  // namespace ngramops

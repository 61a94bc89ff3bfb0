// Speculative decoding: proposing a tree of drafts, and verifying one.
#pragma once

#include "ngramops/masking.h"
#include "ngramops/sampling.h"

namespace ngramops {

/// A request's row 0 follows its last token, and row `i + 1` follows its draft `i`.
struct Drafts {
  static constexpr int64_t kMaxCount = 255;

  /// `[batch, n + 1, vocab]`. With `first_rows`, `[rows, vocab]`, with no rows for padding.
  ConstTensorView logits{};
  ConstTensorView drafts{};  ///< `[batch, n]`, padded with -1.
  /// `[batch, n]`: the row that draft `i` would follow, at most `i`. By default a chain.
  std::optional<ConstTensorView> parents{};
  /// `[batch, n, vocab]`, for chains: each draft was drawn from its row, over that row's sum.
  std::optional<ConstTensorView> draft_probs{};
  /// `[batch]`. A negative one marks a request as padding.
  std::optional<ConstTensorView> first_rows{};
};

struct Verified {
  TensorView tokens{};  ///< `[batch, n + 1]`, padded with -1.
  TensorView counts{};  ///< `[batch]`
  TensorView nodes{};   ///< `[batch, n + 1]`: the row of each token, padded with -1.
};

/// Samples row 0, and goes on to a child while one has the sampled token. A row's offset is the
/// request's plus its depth, so without `draft_probs` the tokens do not depend on the drafts.
void verify_draft(const Drafts& drafts, const SamplingParams& params, const Randomness& randomness,
                  const Verified& out, const Context& context = {});

struct TreeOptions {
  static constexpr int64_t kMaxN = 64;

  int64_t count = 0;
  int64_t max_n = 4;
  int64_t min_n = 1;
  std::optional<int64_t> end_token{};
  bool fill = true;  ///< Spare drafts go to recent tokens, though no suffix leads to them.
};

/// Each is `[batch, count]`, as in Drafts, and padded with -1.
struct Tree {
  TensorView drafts{}, parents{};
};

/// The likeliest continuations of the history's suffixes of `min_n` to `max_n` tokens, by how often
/// and how lately each occurred.
void propose_tree(const History& history, const TreeOptions& options, const Tree& out,
                  const Context& context = {});

}  // namespace ngramops

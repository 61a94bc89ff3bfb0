// Sampling from logits.
#pragma once

#include <optional>

#include "ngramops/context.h"
#include "ngramops/tensor.h"

namespace ngramops {

inline constexpr int64_t kMaxSamplingVocab = 1 << 22;
/// The most of a row's best tokens that can be listed with their log-probabilities.
inline constexpr int64_t kMaxTopTokens = 256;

/// Tokens rank by logit, equal ones by lower id, and weigh `exp((logit - max) / temperature)`. The
/// three filters apply in the order below; the first token always stays.
struct SamplingParams {
  PerRow<float> temperature = 1.0f;  ///< 0 keeps only the first token.
  PerRow<int64_t> top_k = 0;         ///< Keeps the first k; 0 or less, all.
  PerRow<float> top_p = 1.0f;        ///< Keeps the shortest prefix with that share of the weight.
  PerRow<float> min_p = 0.0f;        ///< Drops tokens that weigh less.
  /// If above 0, and before the others: keeps the logits within that many standard deviations, of
  /// the finite ones, of the largest.
  PerRow<float> top_n_sigma = 0.0f;
};

/// Where a row's draw `u` comes from: `uniform`; else Philox4x32-10 of `seed` and `offset`; else a
/// fresh seed, which is refused during graph capture. Greedy sampling needs none of them.
struct Randomness {
  std::optional<PerRow<uint64_t>> seed{};
  std::optional<PerRow<uint64_t>> offset{};  ///< Required with a seed: the token's position.
  uint32_t substream = 0;
  std::optional<PerRow<float>> uniform{};
};

/// The results of `score_tokens`. Floats are float32.
struct Scores {
  TensorView log_probs{}, ranks{};           ///< In the shape of the tokens.
  TensorView entropy{};                      ///< `[batch]`, in nats.
  TensorView top_tokens{}, top_log_probs{};  ///< `[batch, top]`, padded with -1 and -inf.
};

// `logits` is `[batch, vocab]`. A row with a NaN, or only -inf, gives token -1.

/// Writes `[batch]`: the first kept token whose running weight reaches `u` times the kept weight.
void sample(const ConstTensorView& logits, const SamplingParams& params,
            const Randomness& randomness, const TensorView& tokens, const Context& context = {});

/// Also writes each token's float32 log-probability under `softmax(logits)`, and under the
/// distribution that it was drawn from.
void sample_with_log_probs(const ConstTensorView& logits, const SamplingParams& params,
                           const Randomness& randomness, const TensorView& tokens,
                           const TensorView& log_probs, const TensorView& kept_log_probs,
                           const Context& context = {});

/// Writes the kept logits, and -inf for the others. `out` may be `logits`.
void filter_logits(const ConstTensorView& logits, const SamplingParams& params,
                   const TensorView& out, const Context& context = {});

/// Scores `tokens`, `[batch]` or `[batch, m]`, under `softmax(logits / temperature)`. The best
/// token has rank 1. A negative token gives NaN and rank 0, and a temperature of 0 counts as 1.
void score_tokens(const ConstTensorView& logits, const ConstTensorView& tokens,
                  const PerRow<float>& temperature, const Scores& out, const Context& context = {});

}  // namespace ngramops

// A server's whole sampling step: requests in slots, and one launch from logits to their tokens.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <variant>
#include <vector>

#include "ngramops/drafts.h"
#include "ngramops/state.h"
#include "ngramops/text.h"

namespace ngramops {

/// Engines differ in the order of the same filters.
enum class FilterOrder {
  kDefault,          ///< Temperature, top-k, top-p, min-p and XTC, as in transformers.
  kMinPFirst,        ///< Min-p comes before top-k and top-p, as in vLLM.
  kTemperatureLast,  ///< The filters see a temperature of 1, as in llama.cpp.
};

/// One request's settings. Python calls it SamplingParams.
struct RequestParams {
  float temperature = 1;
  int64_t top_k = 0;
  float top_p = 1;
  float min_p = 0;
  std::optional<uint64_t> seed{};  ///< By default, one from the operating system.
  float repetition_penalty = 1;
  float presence_penalty = 0;
  float frequency_penalty = 0;
  int64_t no_repeat_ngram_size = 0;
  std::map<int64_t, float> logit_bias{};  ///< -inf bans the token.
  std::optional<std::vector<int64_t>> allowed_token_ids{};
  std::vector<std::vector<int64_t>> bad_words_ids{};
  int64_t min_tokens = 0;
  std::optional<int64_t> max_tokens{};
  std::vector<int64_t> stop_token_ids{};
  bool ignore_eos = false;
  std::optional<int64_t> logprobs{};  ///< How many of the best tokens to list.

  // These two, and DRY, need the sampler's vocabulary. They look at the output alone.
  std::vector<std::string> stop{};
  std::variant<std::vector<std::string>, StringSet> banned_strings{};

  /// After that many tokens of reasoning, the sampler's end sequence is forced.
  std::optional<int64_t> thinking_token_budget{};
  float top_n_sigma = 0;
  /// With that probability, drops the kept tokens that have that share, but for the last of them.
  float xtc_probability = 0, xtc_threshold = 0.1f;
  /// As in `penalize_repeats`. A breaker is a token that has no text, or holds one of these.
  float dry_multiplier = 0, dry_base = 1.75f;
  int64_t dry_allowed_length = 2, dry_window = 0;
  std::vector<std::string> dry_breakers{"\n", ":", "\"", "*"};

  FilterOrder filter_order = FilterOrder::kDefault;
  bool bad_words_span_prompt = false;     ///< A bad word may begin in the prompt.
  std::vector<int64_t> held_token_ids{};  ///< `min_tokens` bans these too, but they finish nothing.

  /// Throws for a value that no sampler takes. `Sampler::add` checks this too.
  void check(const char* op = "SamplingParams") const;
};

enum class LogprobsMode {
  kRaw,        ///< Under `softmax(logits)`.
  kProcessed,  ///< Under the distribution that the token was drawn from.
};

/// The token sequences that open and close a model's reasoning.
struct Reasoning {
  static constexpr int64_t kMaxTokens = 256;  ///< Of each.

  std::vector<int64_t> start{}, end{};
};

struct SamplerOptions {
  int64_t slots = 0;
  int64_t vocab_size = 0;
  int64_t max_len = 0;  ///< Of a prompt and its output together.
  std::vector<int64_t> eos_token_ids{};
  int64_t max_logprobs = 20;
  LogprobsMode logprobs_mode = LogprobsMode::kRaw;
  std::optional<int64_t> pool_bytes{};  ///< For the lists of all requests.
  std::optional<Vocabulary> vocabulary{};
  std::optional<Reasoning> reasoning{};

  /// The size of `SamplerArrays::memory`. Throws for an option that is out of range.
  int64_t memory_bytes() const;
};

/// All of a sampler's memory. The arrays are contiguous, and must outlast the work queued on them.
/// The first four are for the caller to read.
struct SamplerArrays {
  TensorView tokens{};          ///< int32 `[slots, max_len]`, padded with -1
  TensorView lengths{};         ///< int32 `[slots]`
  TensorView prompt_lengths{};  ///< int32 `[slots]`
  TensorView finished{};        ///< uint8 `[slots]`, of Finished flags
  TensorView memory{};          ///< uint8 `[memory_bytes()]`, aligned to 16 bytes
};

/// Row `b` serves `slots[b]` from `logits[logits_rows[b]]`, under `bitmask[bitmask_rows[b]]`. Each
/// defaults to `b`. A negative slot or logits row marks padding, and a negative mask bans nothing.
struct StepInputs {
  ConstTensorView logits{};
  Slots slots{};
  std::optional<ConstTensorView> logits_rows{}, bitmask{}, bitmask_rows{};
};

struct Step {
  TensorView tokens{};                       ///< `[batch]`
  TensorView finished{};                     ///< uint8 `[batch]`
  TensorView log_probs{}, ranks{};           ///< `[batch]`
  TensorView top_tokens{}, top_log_probs{};  ///< `[batch, max_logprobs]`
  TensorView stops{};  ///< `[batch]`: the index of the stop string that was found, or -1.
  /// `[batch]`: the bytes at the end of the output that are part of a stop string, or may become
  /// so.
  TensorView excess{};
};

/// Request `b` is in `slots[b]`. The masks of its rows lie as those do, from `bitmask_rows[b]` on:
/// by default, from the index of its first row. A negative one bans nothing.
struct VerifyInputs {
  Drafts drafts{};
  Slots slots{};
  std::optional<ConstTensorView> bitmask{}, bitmask_rows{};
};

/// The steps' arrays, but for `finished`, are contiguous, and have an axis of `n + 1` after the
/// batch. Past a request's count they hold what a step gives for a row that it does not read.
struct Steps {
  Step steps{};
  TensorView counts{}, nodes{};  ///< As in Verified.
};

/// Every member is ordered on its stream, and waits for nothing. Any thread may call them, but the
/// work of two calls must not run at once. A graph may capture `step`, `verify` and `append`.
class Sampler {
 public:
  /// Clears the arrays.
  Sampler(const SamplerOptions& options, const SamplerArrays& arrays, const Context& context = {});
  Sampler(Sampler&&) noexcept;
  Sampler& operator=(Sampler&&) noexcept;
  ~Sampler();

  /// Replaces all that the slot holds, and returns the request's seed. `output` is what it has
  /// produced already. Both are 1-D, and on the CPU or on the sampler's device.
  uint64_t add(int64_t slot, const ConstTensorView& prompt, const RequestParams& params = {},
               const std::optional<ConstTensorView>& output = {}, const Context& context = {});

  /// Edits each live row's logits as its request asks, draws a token, and appends it.
  void step(const StepInputs& inputs, const Step& out, const Context& context = {});

  /// Takes a step for each row on the path of `verify_draft`, until the request finishes.
  void verify(const VerifyInputs& inputs, const Steps& out, const Context& context = {});

  /// Records the caller's tokens, `[batch]` or `[batch, n]`, as `step` records its own. Negative
  /// ones are skipped.
  void append(const ConstTensorView& tokens, const Slots& slots = {}, const Context& context = {});

  /// Copies a request, and returns the copy's seed. By default that follows from the source's seed
  /// and its number of forks.
  uint64_t fork(int64_t source, int64_t target, std::optional<uint64_t> seed = {},
                const Context& context = {});

  /// Makes the slot as if it had never been added, and frees its lists.
  void remove(int64_t slot, const Context& context = {});

  /// The bytes of the pool that no request holds. One request can take them all.
  int64_t pool_free() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace ngramops

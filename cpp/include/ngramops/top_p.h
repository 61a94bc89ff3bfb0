// Top-p over probabilities, its workspace, and the per-slot state of a decoding engine.
#pragma once

#include <string>
#include <vector>

#include "ngramops/sampling.h"

namespace ngramops {

enum class Boundary {
  kKeep,  ///< The token that crosses `top_p` keeps all its weight.
  kClip,  ///< It keeps only the part below `top_p`.
};

/// Both give the same token.
enum class TopPMethod {
  kSelect,  ///< One launch and no workspace.
  kSort,    ///< A segmented radix sort in a workspace.
};

struct TopPPlan {
  struct Segment {
    std::string name;
    int64_t offset;  ///< From the workspace's first 256-byte boundary.
    int64_t bytes;
  };

  int64_t total_bytes = 0;  ///< With slack for a workspace of any alignment.
  std::vector<Segment> segments;
};

/// The workspace that a method needs, on either device. It needs no GPU.
TopPPlan plan_top_p(int64_t batch, int64_t vocab, DType dtype = DType::kFloat32,
                    TopPMethod method = TopPMethod::kSort);

struct TopPOptions {
  Boundary boundary = Boundary::kKeep;
  TopPMethod method = TopPMethod::kSelect;
  std::optional<TensorView> workspace{};  ///< Contiguous uint8. Required by kSort.
};

// `probs` is `[batch, vocab]`. A token weighs `floor(min(prob, 1) * 2^40)`, so rows need not sum to
// 1. A row with a NaN, or with nothing positive, gives -1.

void sample_top_p(const ConstTensorView& probs, const PerRow<float>& top_p,
                  const PerRow<int64_t>& top_k, const TopPOptions& options,
                  const Randomness& randomness, const TensorView& tokens,
                  const Context& context = {});

/// Writes `[batch, vocab]`: the kept ids in rank order, then -1.
void top_p_tokens(const ConstTensorView& probs, const PerRow<float>& top_p,
                  const PerRow<int64_t>& top_k, const TensorView& workspace, const TensorView& out,
                  const Context& context = {});

/// The flags of `DecodeState::finished`.
struct Finished {
  static constexpr uint8_t kEnd = 1, kStop = 2, kLength = 4, kSkip = 8, kError = 16;
};

/// What `DecodeState::configure` changes.
struct SlotSettings {
  std::optional<PerRow<float>> top_p{};
  std::optional<PerRow<int64_t>> top_k{};
  std::optional<PerRow<int64_t>> skip{};        ///< An array may also be bool or uint8.
  std::optional<PerRow<int64_t>> end_tokens{};  ///< An array may be `[batch, max_end_tokens]`.
  std::optional<PerRow<int64_t>> max_length{};
  std::optional<PerRow<float>> decay{};
  std::optional<PerRow<float>> top_p_min{};
  std::optional<PerRow<int64_t>> reset_token{};
};

/// The slot of each row of a batch; by default, the row's index. A negative one marks padding.
using Slots = std::optional<ConstTensorView>;

/// Arrays indexed by slot. A slot is live when it has no flag and no `skip`. Floats are float32;
/// integers int32 or int64.
struct DecodeState {
  TensorView tokens{};      ///< `[slots, max_len]`
  TensorView log_probs{};   ///< `[slots, max_len]`
  TensorView end_tokens{};  ///< `[slots, max_end_tokens]`
  TensorView lengths{};
  TensorView max_lengths{};
  TensorView cum_log_probs{};
  TensorView skip{};  ///< bool or uint8
  TensorView top_k{};
  TensorView top_p{};
  TensorView initial_top_p{};
  TensorView decay{};
  TensorView top_p_min{};
  TensorView reset_tokens{};
  TensorView finished{};  ///< uint8

  /// Gives every array its value when new.
  void initialize(const Context& context = {}) const;

  /// Without `slots`, these two take every slot.
  void configure(const Slots& slots, const SlotSettings& settings,
                 const Context& context = {}) const;

  /// Zeroes `finished`, `lengths` and `cum_log_probs`, and restores `initial_top_p`.
  void reset(const Slots& slots, const Context& context = {}) const;
};

struct StepOptions {
  std::optional<TensorView> kept{};  ///< Receives `top_p_tokens`. Needs kSort.
  PerRow<int64_t> record = 1;        ///< Where 0, the row only returns its draw.
  std::optional<PerRow<uint64_t>> seed{};
  std::optional<PerRow<float>> uniform{};
};

/// For each live slot: `sample_top_p`, `record_tokens`, then `decay_top_p`. Other rows give -1.
void top_p_step(const ConstTensorView& probs, const DecodeState& state, const Slots& slots,
                const TopPOptions& options, const StepOptions& step, const TensorView& tokens,
                const Context& context = {});

/// Appends each token to its live slot, and sets the flag that it brings about.
void record_tokens(const DecodeState& state, const ConstTensorView& tokens,
                   const std::optional<ConstTensorView>& log_probs, const Slots& slots,
                   const Context& context = {});

/// Decays each slot's `top_p`, or restores it if the token is the slot's reset token.
void decay_top_p(const DecodeState& state, const ConstTensorView& tokens, const Slots& slots,
                 const Context& context = {});

}  // namespace ngramops

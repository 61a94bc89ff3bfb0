// The per-slot state of a decoding engine.
#pragma once

#include <optional>

#include "ngramops/context.h"
#include "ngramops/tensor.h"

namespace ngramops {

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
  /// How many requests each slot has had before its present one. `top_p_step` needs it if one seed
  /// serves all slots.
  std::optional<TensorView> request_counts{};

  /// Gives every array its value when new.
  void initialize(const Context& context = {}) const;

  /// Without `slots`, these two take every slot.
  void configure(const Slots& slots, const SlotSettings& settings,
                 const Context& context = {}) const;

  /// Clears `tokens`, `log_probs`, `finished`, `lengths` and `cum_log_probs`, restores
  /// `initial_top_p`, and counts the request that the slot held.
  void reset(const Slots& slots, const Context& context = {}) const;
};

/// Appends each token to its live slot, and sets the flag that it brings about.
void record_tokens(const DecodeState& state, const ConstTensorView& tokens,
                   const std::optional<ConstTensorView>& log_probs, const Slots& slots,
                   const Context& context = {});

/// Decays each slot's `top_p`, or restores it if the token is the slot's reset token.
void decay_top_p(const DecodeState& state, const ConstTensorView& tokens, const Slots& slots,
                 const Context& context = {});

}  // namespace ngramops

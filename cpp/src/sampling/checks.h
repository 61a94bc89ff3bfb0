// Checks of the arguments that this family's ops share.
#pragma once

#include "core/checks/checker.h"
#include "sampling/args.h"
#include "sampling/scores/outputs.h"

namespace ngramops::detail {

/// Logits or probabilities, which set the batch and the device.
Matrix check_scores(Checker& check, const char* name, const ConstTensorView& scores);

/// Checks an array of `[batch]` or `[batch, columns]`, and gives either as a matrix.
Matrix check_token_rows(Checker& check, const char* name, const ConstTensorView& tokens,
                        const char* columns);

/// From the operating system, so that forked children do not repeat each other.
int64_t fresh_seed(const Checker& check);

FilterArgs check_filters(Checker& check, const SamplingParams& params);

/// `args` has the filters already.
RandomView check_randomness(Checker& check, const Randomness& randomness, const SampleArgs& args);

/// The first two have that shape, and the others `[batch, top]`.
ScoreOutputs check_score_outputs(Checker& check, const Shape& shape, const TensorView& log_probs,
                                 const TensorView& ranks, const TensorView& top_tokens,
                                 const TensorView& top_log_probs);

StateView check_state(Checker& check, const DecodeState& state, StateOps op);

/// Checks the values inside the arrays, or has the kernel do so.
void check_sample_values(const Checker& check, SampleArgs& args);

}  // namespace ngramops::detail

// Checks of the arguments that this family's ops share.
#pragma once

#include "core/checks/checker.h"
#include "sampling/args.h"

namespace ngramops::detail {

/// Logits or probabilities, which set the batch and the device.
Matrix check_scores(Checker& check, const char* name, const ConstTensorView& scores);

/// `args` has the filters already.
RandomView check_randomness(Checker& check, const Randomness& randomness, const SampleArgs& args);

StateView check_state(Checker& check, const DecodeState& state, StateOps op);

/// Checks the values inside the arrays, or has the kernel do so.
void check_sample_values(const Checker& check, SampleArgs& args);

}  // namespace ngramops::detail

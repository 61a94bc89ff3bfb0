// Checks of the arguments that this family's ops share.
#pragma once

#include "core/checker.h"
#include "sampling/args.h"
#include "sampling/state_fields.h"

namespace ngramops::detail {

/// Logits or probabilities, which set the batch and the device.
Matrix check_scores(Checker& check, const char* name, const ConstTensorView& scores);

/// `offset_given` says that the op has offsets of its own.
RandomView check_randomness(Checker& check, const Randomness& randomness,
                            bool offset_given = false);

StateView check_state(Checker& check, const DecodeState& state, StateFields written);

/// Makes the value checks, if they are on. `appends` adds those of the live slots' lengths.
void check_slot_values(Checker& check, const StateView& state, const Ints& slots, bool appends);

}  // namespace ngramops::detail

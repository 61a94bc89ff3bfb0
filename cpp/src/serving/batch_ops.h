// The methods of a sampler that take a batch. They need nothing of the host's state, so a graph
// or a compiler can run them on the arrays alone.
#pragma once

#include <mutex>

#include "core/checks/checker.h"
#include "ngramops/serving.h"
#include "serving/slot.h"

namespace ngramops::detail {

/// Checks the arrays, which set the call's device.
SamplerView check_sampler_arrays(Checker& check, const SamplerArrays& arrays, int64_t vocab_size);

/// Held through each call, so that calls on the CPU take turns, and a stream sees them in the order
/// that the host did.
std::mutex& mutex_of(const SamplerArrays& arrays);

void step_sampler(const SamplerArrays& arrays, int64_t vocab_size, int64_t max_logprobs,
                  LogprobsMode mode, const StepInputs& inputs, const Step& out,
                  const Context& context);

void verify_in_sampler(const SamplerArrays& arrays, int64_t vocab_size, int64_t max_logprobs,
                       LogprobsMode mode, const VerifyInputs& inputs, const Steps& out,
                       const Context& context);

void append_to_sampler(const SamplerArrays& arrays, int64_t vocab_size,
                       const ConstTensorView& tokens, const Slots& slots, const Context& context);

}  // namespace ngramops::detail

#include <nanobind/stl/string.h>

#include <functional>

#include "bindings/drafts.h"
#include "ngramops/top_p.h"
#include "sampling/state/fields.h"

namespace ngramops::python {
namespace {

using enum detail::StateOps;

SamplingParams read_params(Call& call) {
  SamplingParams params;
  call.read("temperature", params.temperature);
  call.read("top_k", params.top_k);
  call.read("top_p", params.top_p);
  call.read("min_p", params.min_p);
  call.read("top_n_sigma", params.top_n_sigma);
  return params;
}

Randomness read_randomness(Call& call) {
  Randomness randomness;
  call.read("seed", randomness.seed);
  call.read("offset", randomness.offset);
  call.read("substream", randomness.substream);
  call.read("uniform", randomness.uniform);
  return randomness;
}

TopPMethod read_method(Call& call) {
  return call.is_second("method", "select", "sort") ? TopPMethod::kSort : TopPMethod::kSelect;
}

TopPOptions read_options(Call& call) {
  return {call.is_second("boundary", "keep", "clip") ? Boundary::kClip : Boundary::kKeep,
          read_method(call), call.read<std::optional<TensorView>>("workspace")};
}

/// A workspace that Python allocated comes after the outputs.
void read_own_workspace(Call& call, std::optional<TensorView>& workspace) {
  if (!call.exhausted()) call.read("workspace", workspace);
}

DecodeState read_state(Call& call, detail::StateOps op) {
  DecodeState state;
#define NGRAMOPS_READ(name, View, dtype, columns, initial, writers) \
  state.name = call.view_of("state." #name, call.take(), is_written(op, writers));
  NGRAMOPS_STATE_FIELDS(NGRAMOPS_READ)
#undef NGRAMOPS_READ
  return state;
}

void bind_logits(nb::module_& module) {
  define(module, "sample", [](Call& call) {
    const auto logits = call.read<ConstTensorView>("logits");
    const SamplingParams params = read_params(call);
    const Randomness randomness = read_randomness(call);
    call.run(sample, logits, params, randomness, call.read<TensorView>("out"));
  });
  define(module, "sample_with_log_probs", [](Call& call) {
    const auto logits = call.read<ConstTensorView>("logits");
    const SamplingParams params = read_params(call);
    const Randomness randomness = read_randomness(call);
    const auto tokens = call.read<TensorView>("out.tokens");
    const auto log_probs = call.read<TensorView>("out.log_probs");
    call.run(sample_with_log_probs, logits, params, randomness, tokens, log_probs,
             call.read<TensorView>("out.kept_log_probs"));
  });
  define(module, "verify_draft", [](Call& call) {
    const Drafts drafts = read_drafts(call);
    const SamplingParams params = read_params(call);
    const Randomness randomness = read_randomness(call);
    const Verified out{call.read<TensorView>("out.tokens"), call.read<TensorView>("out.counts"),
                       call.read<TensorView>("out.nodes")};
    call.run(verify_draft, drafts, params, randomness, out);
  });
  define(module, "filter_logits", [](Call& call) {
    const auto logits = call.read<ConstTensorView>("logits");
    const SamplingParams params = read_params(call);
    call.run(filter_logits, logits, params, call.read<TensorView>("out"));
  });
  define(module, "score_tokens", [](Call& call) {
    const auto logits = call.read<ConstTensorView>("logits");
    const auto tokens = call.read<ConstTensorView>("tokens");
    const auto top = call.read<int64_t>("top");
    const auto temperature = call.read<PerRow<float>>("temperature");
    Scores out;
    call.read("out.log_probs", out.log_probs);
    call.read("out.ranks", out.ranks);
    call.read("out.entropy", out.entropy);
    call.read("out.top_tokens", out.top_tokens);
    call.read("out.top_log_probs", out.top_log_probs);
    if (top < 0 || top > kMaxTopTokens)
      call.fail("top must be between 0 and ", kMaxTopTokens, ", got ", top);
    if (out.top_tokens.ndim == 2 && out.top_tokens.shape[1] != top)
      call.fail("out.top_tokens must have top=", top, " columns, got ", out.top_tokens);
    call.run(score_tokens, logits, tokens, temperature, out);
  });
}

void bind_top_p(nb::module_& module) {
  module.def("plan_top_p", [](nb::tuple arguments) {
    Call call("plan_top_p", arguments);
    const auto batch = call.read<int64_t>("batch"), vocab = call.read<int64_t>("vocab");
    const DType dtype = call.dtype("dtype");
    const TopPPlan plan = plan_top_p(batch, vocab, dtype, read_method(call));
    nb::list segments;
    for (const auto& [name, offset, bytes] : plan.segments) {
      segments.append(nb::make_tuple(name, offset, bytes));
    }
    return nb::make_tuple(plan.total_bytes, segments);
  });
  define(module, "sample_top_p", [](Call& call) {
    const auto probs = call.read<ConstTensorView>("probs");
    TopPOptions options = read_options(call);
    const auto top_p = call.read<PerRow<float>>("top_p");
    const auto top_k = call.read<PerRow<int64_t>>("top_k");
    const Randomness randomness = read_randomness(call);
    const auto tokens = call.read<TensorView>("out");
    read_own_workspace(call, options.workspace);
    call.run(sample_top_p, probs, top_p, top_k, options, randomness, tokens);
  });
  define(module, "top_p_tokens", [](Call& call) {
    const auto probs = call.read<ConstTensorView>("probs");
    TopPOptions options = read_options(call);
    const auto top_p = call.read<PerRow<float>>("top_p");
    const auto top_k = call.read<PerRow<int64_t>>("top_k");
    const auto out = call.read<TensorView>("out");
    read_own_workspace(call, options.workspace);
    call.run(top_p_tokens, probs, top_p, top_k, options.workspace.value_or(TensorView{}), out);
  });
  define(module, "top_p_step", [](Call& call) {
    const auto probs = call.read<ConstTensorView>("probs");
    TopPOptions options = read_options(call);
    const DecodeState state = read_state(call, kStepOp);
    const auto slots = call.read<Slots>("slots");
    StepOptions step;
    call.read("kept", step.kept);
    call.read("record", step.record);
    call.read("seed", step.seed);
    call.read("uniform", step.uniform);
    const auto tokens = call.read<TensorView>("out");
    read_own_workspace(call, options.workspace);
    call.run(top_p_step, probs, state, slots, options, step, tokens);
  });
}

void bind_state(nb::module_& module) {
  module.def("state_fields", [] {
    nb::dict fields;
#define NGRAMOPS_DESCRIBE(name, View, dtype, columns, ...) \
  fields[#name] = nb::make_tuple(dtype_name(DType::dtype), columns);
    NGRAMOPS_STATE_FIELDS(NGRAMOPS_DESCRIBE)
#undef NGRAMOPS_DESCRIBE
    return fields;
  });
  const auto create = [](Call& call) {
    const nb::handle like = call.take();  // Only its framework and device matter.
    if (!is_array(like)) call.fail_type("like", "an array with __dlpack__", like);
    const auto require = [&](const char* name, int64_t low) {
      const auto size = call.read<int32_t>(name);
      if (size < low) call.fail(name, " must be at least ", low, ", got ", size);
    };
    require("slots", 0);
    require("max_len", 1);
    require("max_end_tokens", 0);
    call.run(std::mem_fn(&DecodeState::initialize), read_state(call, kCreateOp));
  };
  const auto configure = [](Call& call) {
    const DecodeState state = read_state(call, kConfigureOp);
    const auto slots = call.read<Slots>("slots");
    SlotSettings settings;
    call.read("top_p", settings.top_p);
    call.read("top_k", settings.top_k);
    call.read("skip", settings.skip);
    call.read("end_tokens", settings.end_tokens);
    call.read("max_length", settings.max_length);
    call.read("decay", settings.decay);
    call.read("top_p_min", settings.top_p_min);
    call.read("reset_token", settings.reset_token);
    call.run(std::mem_fn(&DecodeState::configure), state, slots, settings);
  };
  const auto reset = [](Call& call) {
    const DecodeState state = read_state(call, kResetOp);
    call.run(std::mem_fn(&DecodeState::reset), state, call.read<Slots>("slots"));
  };
  define(module, "create_state", create, "DecodeState.create");
  define(module, "configure_state", configure, "DecodeState.configure");
  define(module, "reset_state", reset, "DecodeState.reset");
  define(module, "record_tokens", [](Call& call) {
    const DecodeState state = read_state(call, kRecordOp);
    const auto tokens = call.read<ConstTensorView>("tokens");
    const auto log_probs = call.read<std::optional<ConstTensorView>>("log_probs");
    call.run(record_tokens, state, tokens, log_probs, call.read<Slots>("slots"));
  });
  define(module, "decay_top_p", [](Call& call) {
    const DecodeState state = read_state(call, kDecayOp);
    const auto tokens = call.read<ConstTensorView>("tokens");
    call.run(decay_top_p, state, tokens, call.read<Slots>("slots"));
  });
}

}  // namespace

void bind_sampling(nb::module_& module) {
  bind_logits(module);
  bind_top_p(module);
  bind_state(module);
}

}  // namespace ngramops::python

#include "serving/batch_ops.h"

#include <pthread.h>

#include "core/checks/value_checks.h"
#include "sampling/checks.h"
#include "sampling/drafts/args.h"
#include "serving/updates.h"
#include "serving/verify.h"

namespace ngramops::detail {
namespace {

/// `uses` must outlast the result.
BatchSlots check_slots(Checker& check, const SamplerView& view, const Slots& slots,
                       std::vector<uint8_t>& uses) {
  BatchSlots checked{check.row_indices("slots", slots, "the sampler", view.slots),
                     check.size("batch"), view.slots};
  if (!slots || check.device().is_cuda()) return checked;
  uses.resize(view.slots);
  for (int64_t b = 0; b < checked.batch; ++b) {
    if (view.has(checked[b])) uses[checked[b]] += uses[checked[b]] < 2;
  }
  checked.uses = uses.data();
  return checked;
}

/// Checks an output of `[batch, n + 1]`, or with `top` after them, and joins those two axes.
TensorView check_by_depth(Checker& check, const char* name, const TensorView& view, TypeSet types,
                          bool has_top = false) {
  const Shape shape{"batch", "n + 1"};
  check.output(name, view, types, has_top ? shape.then("top") : shape);
  TensorView joined = view;
  joined.ndim = view.ndim - 1, joined.shape[0] *= view.shape[1];
  joined.shape[1] = view.shape[2], joined.strides[1] = 1;
  if (view.shape[1] == 1 || view.size() == 0) return joined;
  if (view.shape[0] > 1 && view.strides[0] != view.shape[1] * view.strides[1])
    check.fail(name, " must be contiguous");
  joined.strides[0] = view.strides[1];
  return joined;
}

}  // namespace

SamplerView check_sampler_arrays(Checker& check, const SamplerArrays& arrays, int64_t vocab_size) {
  const auto require = [&](const char* name, const TensorView& array, DType dtype, Shape shape) {
    check.output(name, array, dtype, shape);
    if (array.shape[0] > 1 && array.strides[0] != array.size() / array.shape[0])
      check.fail(name, " must be contiguous");
    return array.data;
  };
  void* tokens = require("sampler.tokens", arrays.tokens, DType::kInt32, {"slots", "max_len"});
  void* memory = require("sampler.memory", arrays.memory, DType::kUInt8, {"bytes"});
  SamplerView view(check.size("slots"), vocab_size, check.size("max_len"), memory);
  if (reinterpret_cast<uintptr_t>(memory) % kSlotAlignment != 0)
    check.fail("sampler.memory must be aligned to 16 bytes, got address ", memory);
  check.require_range("the size of sampler.memory", check.size("bytes"), view.bytes_before_pool);
  const auto by_slot = [&]<class T>(const char* name, const TensorView& array, T*& data) {
    data = static_cast<T*>(
        require(name, array, sizeof(T) == 4 ? DType::kInt32 : DType::kUInt8, {"slots"}));
  };
  view.tokens = static_cast<int32_t*>(tokens);
  by_slot("sampler.lengths", arrays.lengths, view.lengths);
  by_slot("sampler.prompt_lengths", arrays.prompt_lengths, view.prompt_lengths);
  by_slot("sampler.finished", arrays.finished, view.finished);
  return view;
}

std::mutex& mutex_of(const SamplerArrays& arrays) {
  constexpr size_t kCount = 251;  // A prime, so that few samplers share one.
  static std::mutex* mutexes = [] {
    // A child may inherit locked ones, so it starts afresh.
    pthread_atfork(nullptr, nullptr, [] { mutexes = new std::mutex[kCount]; });
    return new std::mutex[kCount];
  }();
  return mutexes[reinterpret_cast<uintptr_t>(arrays.memory.data) % kCount];
}

void step_sampler(const SamplerArrays& arrays, int64_t vocab_size, int64_t max_logprobs,
                  LogprobsMode mode, const StepInputs& inputs, const Step& out,
                  const Context& context) {
  Checker check("Sampler.step", context);
  SamplerStepArgs args{.view = check_sampler_arrays(check, arrays, vocab_size),
                       .processed = mode == LogprobsMode::kProcessed};
  check.input("logits", inputs.logits, kFloatTypes,
              {inputs.logits_rows ? "rows" : "batch", "vocab"});
  args.logits = as_matrix(inputs.logits);
  if (args.logits.width < vocab_size) {
    check.fail("logits must have at least vocab_size=", vocab_size, " columns, got ",
               args.logits.width);
  }
  args.logits.width = vocab_size;
  args.logits_rows = check.row_indices("logits_rows", inputs.logits_rows, "logits", kNoLimit);
  std::vector<uint8_t> uses;
  args.slots = check_slots(check, args.view, inputs.slots, uses);
  if (inputs.bitmask) {
    args.bitmask = check_bitmask(check, *inputs.bitmask, "bitmask_rows", inputs.bitmask_rows);
  } else if (inputs.bitmask_rows) {
    check.fail("bitmask_rows needs a bitmask");
  }
  args.tokens = check.index_output("out.tokens", out.tokens, "batch");
  check.output("out.finished", out.finished, DType::kUInt8, {"batch"});
  args.finished = as_ints(out.finished);
  check.bind("top", max_logprobs, "max_logprobs");
  args.scores = check_score_outputs(check, {"batch"}, out.log_probs, out.ranks, out.top_tokens,
                                    out.top_log_probs);
  args.stops = check.index_output("out.stops", out.stops, "batch");
  args.excess = check.index_output("out.excess", out.excess, "batch");
  args.log = check.fault_log();
  check_values(check, args.slots.batch, args);
  const std::lock_guard lock(mutex_of(arrays));
  if (args.slots.batch > 0) dispatch(check, args);
}

void verify_in_sampler(const SamplerArrays& arrays, int64_t vocab_size, int64_t max_logprobs,
                       LogprobsMode mode, const VerifyInputs& inputs, const Steps& out,
                       const Context& context) {
  Checker check("Sampler.verify", context);
  SamplerVerifyArgs args{{.view = check_sampler_arrays(check, arrays, vocab_size),
                          .processed = mode == LogprobsMode::kProcessed},
                         check_drafts(check, inputs.drafts, out.counts, out.nodes, vocab_size)};
  args.logits = args.drafts.logits;
  std::vector<uint8_t> uses;
  args.slots = check_slots(check, args.view, inputs.slots, uses);
  if (inputs.bitmask) {
    const int64_t rows =
        args.drafts.is_flat ? args.logits.rows : args.slots.batch * args.logits.rows;
    check.input("bitmask", *inputs.bitmask, {DType::kInt32, DType::kUInt32}, {"masks", "words"});
    if (!inputs.bitmask_rows && check.size("masks") < rows) {
      check.fail("without bitmask_rows, bitmask must have a mask for each of the ", rows,
                 " rows of logits, got ", check.size("masks"));
    }
    args.bitmask = {as_matrix(*inputs.bitmask),
                    inputs.bitmask_rows
                        ? check.index_input("bitmask_rows", *inputs.bitmask_rows, "batch")
                        : args.drafts.first_rows};
  } else if (inputs.bitmask_rows) {
    check.fail("bitmask_rows needs a bitmask");
  }

  const Step& steps = out.steps;
  check.bind("top", max_logprobs, "max_logprobs");
  args.tokens = as_ints(check_by_depth(check, "out.tokens", steps.tokens, kIndexTypes));
  check.output("out.finished", steps.finished, DType::kUInt8, {"batch"});
  args.finished_by_request = as_ints(steps.finished);
  args.scores = {
      as_matrix(check_by_depth(check, "out.log_probs", steps.log_probs, DType::kFloat32)),
      as_matrix(check_by_depth(check, "out.ranks", steps.ranks, kIndexTypes)),
      as_matrix(check_by_depth(check, "out.top_tokens", steps.top_tokens, kIndexTypes, true)),
      as_matrix(
          check_by_depth(check, "out.top_log_probs", steps.top_log_probs, DType::kFloat32, true))};
  args.stops = as_ints(check_by_depth(check, "out.stops", steps.stops, kIndexTypes));
  args.excess = as_ints(check_by_depth(check, "out.excess", steps.excess, kIndexTypes));
  args.log = check.fault_log();
  check_values(check, args.slots.batch, args, 20.0 + args.drafts.size());
  const std::lock_guard lock(mutex_of(arrays));
  if (args.slots.batch > 0) dispatch(check, args);
}

void append_to_sampler(const SamplerArrays& arrays, int64_t vocab_size,
                       const ConstTensorView& tokens, const Slots& slots, const Context& context) {
  Checker check("Sampler.append", context);
  AppendTokens body{.view = check_sampler_arrays(check, arrays, vocab_size),
                    .tokens = check_token_rows(check, "tokens", tokens, "n"),
                    .log = check.fault_log()};
  std::vector<uint8_t> uses;
  body.slots = check_slots(check, body.view, slots, uses);
  const double nanoseconds = 50 + 500.0 * body.tokens.width;
  check_values(check, body.slots.batch, body, 5.0 + body.tokens.width);
  const std::lock_guard lock(mutex_of(arrays));
  if (tokens.size() > 0)
    dispatch(check, ForEachTeam<AppendTokens>{body.slots.batch, body, nanoseconds});
}

}  // namespace ngramops::detail

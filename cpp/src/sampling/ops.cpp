#include "core/dispatch.h"
#include "sampling/checks.h"

namespace ngramops {

using namespace detail;

namespace {

SampleArgs check_logits(Checker& check, Goal goal, const ConstTensorView& logits,
                        const SamplingParams& params) {
  return {.in = check_scores(check, "logits", logits),
          .goal = goal,
          .filters = {
              check.per_row("temperature", params.temperature, 0, FilterArgs::kMaxTemperature),
              check.per_row("top_p", params.top_p, 0, 1),
              check.per_row("min_p", params.min_p, 0, 1), check.per_row("top_k", params.top_k)}};
}

}  // namespace

void sample(const ConstTensorView& logits, const SamplingParams& params,
            const Randomness& randomness, const TensorView& tokens, const Context& context) {
  Checker check("sample", context);
  SampleArgs args = check_logits(check, Goal::kToken, logits, params);
  args.random = check_randomness(check, randomness, args);
  args.out.tokens = check.index_output("out", tokens, "batch");
  check_sample_values(check, args);
  if (args.in.rows > 0) dispatch(check, args);
}

void sample_with_log_probs(const ConstTensorView& logits, const SamplingParams& params,
                           const Randomness& randomness, const TensorView& tokens,
                           const TensorView& log_probs, const TensorView& kept_log_probs,
                           const Context& context) {
  Checker check("sample_with_log_probs", context);
  SampleArgs args = check_logits(check, Goal::kTokenAndLogProbs, logits, params);
  args.random = check_randomness(check, randomness, args);
  args.out.tokens = check.index_output("out.tokens", tokens, "batch");
  args.out.log_probs = check.float32_output("out.log_probs", log_probs, "batch");
  args.out.kept_log_probs = check.float32_output("out.kept_log_probs", kept_log_probs, "batch");
  check_sample_values(check, args);
  if (args.in.rows > 0) dispatch(check, args);
}

void filter_logits(const ConstTensorView& logits, const SamplingParams& params,
                   const TensorView& out, const Context& context) {
  Checker check("filter_logits", context);
  SampleArgs args = check_logits(check, Goal::kKeptSet, logits, params);
  check.output("out", out, logits.dtype, {"batch", "vocab"}, {&logits});
  args.out.kept_logits = as_matrix(out);
  check_sample_values(check, args);
  if (out.size() > 0) dispatch(check, args);
}

}  // namespace ngramops

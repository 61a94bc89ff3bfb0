#include "core/checks/value_checks.h"
#include "sampling/checks.h"
#include "sampling/scores/args.h"

namespace ngramops {

using namespace detail;

namespace {

SampleArgs check_logits(Checker& check, Goal goal, const ConstTensorView& logits,
                        const SamplingParams& params) {
  return {.in = check_scores(check, "logits", logits),
          .goal = goal,
          .filters = check_filters(check, params)};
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

void score_tokens(const ConstTensorView& logits, const ConstTensorView& tokens,
                  const PerRow<float>& temperature, const Scores& out, const Context& context) {
  Checker check("score_tokens", context);
  ScoreArgs args{check_scores(check, "logits", logits),
                 check_token_rows(check, "tokens", tokens, "m"),
                 check.per_row("temperature", temperature, 0, FilterArgs::kMaxTemperature)};
  check.require_range("the number of tokens a row", args.tokens.width, 0, ScoreArgs::kMaxTokens);
  args.out = check_score_outputs(check, Shape::of(tokens), out.log_probs, out.ranks, out.top_tokens,
                                 out.top_log_probs);
  args.entropy = check.float32_output("out.entropy", out.entropy, "batch");
  args.log = check.fault_log();
  check_values(check, args.in.rows, args, 5.0 + args.tokens.width);
  if (args.in.rows > 0) dispatch(check, args);
}

}  // namespace ngramops

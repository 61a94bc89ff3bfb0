#include "sampling/checks.h"

#include <sys/random.h>

#include "core/checks/value_checks.h"

namespace ngramops::detail {
namespace {

Ints check_words(Checker& check, const char* name, const PerRow<uint64_t>& words) {
  if (!words.array) return Ints::constant(static_cast<int64_t>(words.number));
  check.input(name, *words.array, kIndexTypes | TypeSet{DType::kUInt32, DType::kUInt64}, {"batch"});
  return as_ints(*words.array);
}

/// Whether numbers leave every row only its first token.
bool is_greedy(const SampleArgs& args) {
  const auto is_zero = [](const Floats& values) { return !values.is_array && values.number == 0; };
  const bool top_one = !args.filters.top_k.is_array() && args.filters.top_k.first == 1;
  return !args.steps &&
         (is_zero(args.filters.temperature) || is_zero(args.filters.top_p) || top_one);
}

template <class View>
void check_field(Checker& check, const char* name, const std::optional<TensorView>& array,
                 DType dtype, const char* columns, bool written, View& view) {
  if (!array) return;
  const TypeSet types = dtype == DType::kInt32  ? kIndexTypes
                        : dtype == DType::kBool ? TypeSet{dtype, DType::kUInt8}
                                                : dtype;
  const Shape shape = columns ? Shape{"slots", columns} : Shape{"slots"};
  written ? check.output(name, *array, types, shape) : check.input(name, *array, types, shape);
  if constexpr (std::is_same_v<View, Matrix>) view = as_matrix(*array);
  if constexpr (std::is_same_v<View, Ints>) view = as_ints(*array);
  if constexpr (std::is_same_v<View, Floats>) view = as_floats(*array);
}

}  // namespace

int64_t fresh_seed(const Checker& check) {
  if (check.capturing()) {
    check.fail(
        "a captured graph would replay one draw; pass uniform, or a seed and an offset array");
  }
  int64_t seed = 0;
  if (getentropy(&seed, sizeof seed) != 0) {
    check.fail<std::runtime_error>("the system gave no random seed; pass seed or uniform");
  }
  return seed;
}

Matrix check_scores(Checker& check, const char* name, const ConstTensorView& scores) {
  check.input(name, scores, kFloatTypes, {"batch", "vocab"});
  if (check.size("vocab") > kMaxSamplingVocab) {
    check.fail("the vocabulary of ", name, " must be at most 2^22 = ", kMaxSamplingVocab, ", got ",
               check.size("vocab"));
  }
  return as_matrix(scores);
}

Matrix check_token_rows(Checker& check, const char* name, const ConstTensorView& tokens,
                        const char* columns) {
  check.input(name, tokens, kIndexTypes,
              tokens.ndim > 1 ? Shape{"batch", columns} : Shape{"batch"});
  return as_matrix(tokens);
}

FilterArgs check_filters(Checker& check, const SamplingParams& params) {
  return {check.per_row("temperature", params.temperature, 0, FilterArgs::kMaxTemperature),
          check.per_row("top_p", params.top_p, 0, 1), check.per_row("min_p", params.min_p, 0, 1),
          check.per_row("top_k", params.top_k),
          check.per_row("top_n_sigma", params.top_n_sigma, FilterArgs::kMinSigmas,
                        FilterArgs::kMaxSigmas)};
}

RandomView check_randomness(Checker& check, const Randomness& randomness, const SampleArgs& args) {
  RandomView view{.seeded = !randomness.uniform, .substream = randomness.substream};
  if (randomness.uniform) view.uniform = check.per_row("uniform", *randomness.uniform, 0, 1);
  if (randomness.offset) view.offsets = check_words(check, "offset", *randomness.offset);
  if (randomness.seed) {
    view.seeds = check_words(check, "seed", *randomness.seed);
    if (view.seeded && !randomness.offset && !args.steps) {
      check.fail("seed needs an offset, such as the position, or every step draws the same number");
    }
    if (view.seeded && args.steps && !view.seeds.is_array() &&
        !args.step.state.request_counts.is_array()) {
      check.fail(
          "one seed for all slots needs state.request_counts, or every request in a slot "
          "draws the same numbers; give the state that array, or pass a seed for each row");
    }
  } else if (view.seeded && !is_greedy(args)) {
    view.seeds = Ints::constant(fresh_seed(check));
  }
  return view;
}

ScoreOutputs check_score_outputs(Checker& check, const Shape& shape, const TensorView& log_probs,
                                 const TensorView& ranks, const TensorView& top_tokens,
                                 const TensorView& top_log_probs) {
  check.output("out.log_probs", log_probs, DType::kFloat32, shape);
  check.output("out.ranks", ranks, kIndexTypes, shape);
  check.output("out.top_tokens", top_tokens, kIndexTypes, {"batch", "top"});
  check.output("out.top_log_probs", top_log_probs, DType::kFloat32, {"batch", "top"});
  check.require_range("top", check.size("top"), 0, kMaxTopTokens);
  return {as_matrix(log_probs), as_matrix(ranks), as_matrix(top_tokens), as_matrix(top_log_probs)};
}

StateView check_state(Checker& check, const DecodeState& state, StateOps op) {
  StateView view;
#define NGRAMOPS_CHECK(name, View, dtype, columns, initial, writers)                             \
  check_field(check, "state." #name, state.name, DType::dtype, columns, is_written(op, writers), \
              view.name);
  NGRAMOPS_STATE_FIELDS(NGRAMOPS_CHECK)
#undef NGRAMOPS_CHECK
  check.require_range("max_len", view.tokens.width, 1, std::numeric_limits<int32_t>::max());
  return view;
}

void check_sample_values(const Checker& check, SampleArgs& args) {
  args.log = check.fault_log();
  const double nanoseconds = args.probabilities ? 20 + args.in.width / 8.0 : 20;
  check_values(check, args.in.rows, SampleFaults{args}, nanoseconds);
}

}  // namespace ngramops::detail

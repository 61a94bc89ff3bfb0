#include "sampling/checks.h"

#include <sys/random.h>

namespace ngramops::detail {
namespace {

Ints check_words(Checker& check, const char* name, const PerRow<uint64_t>& words) {
  if (!words.array) return Ints::constant(static_cast<int64_t>(words.number));
  check.input(name, *words.array, kIndexTypes | TypeSet{DType::kUInt32, DType::kUInt64}, {"batch"});
  return as_ints(*words.array);
}

/// From the kernel, so that forked children do not repeat each other.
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

}  // namespace

Matrix check_scores(Checker& check, const char* name, const ConstTensorView& scores) {
  check.input(name, scores, kFloatTypes, {"batch", "vocab"});
  if (check.size("vocab") > kMaxSamplingVocab) {
    check.fail("the vocabulary of ", name, " must be at most 2^22 = ", kMaxSamplingVocab, ", got ",
               check.size("vocab"));
  }
  return as_matrix(scores);
}

RandomView check_randomness(Checker& check, const Randomness& randomness, bool offset_given) {
  RandomView view{.seeded = !randomness.uniform, .substream = randomness.substream};
  if (randomness.uniform) view.uniform = check.per_row("uniform", *randomness.uniform, 0, 1);
  if (randomness.offset) view.offsets = check_words(check, "offset", *randomness.offset);
  if (randomness.seed) {
    view.seeds = check_words(check, "seed", *randomness.seed);
    if (view.seeded && !randomness.offset && !offset_given) {
      check.fail("seed needs an offset, such as the position, or every step draws the same number");
    }
  } else if (view.seeded) {
    view.seeds = Ints::constant(fresh_seed(check));
  }
  return view;
}

StateView check_state(Checker& check, const DecodeState& state) {
  const auto matrix = [&](const char* name, const TensorView& view, TypeSet types, Dim width) {
    check.output(name, view, types, {"slots", width});
    return as_matrix(view);
  };
  const auto bytes = [&](const char* name, const TensorView& view, TypeSet types) {
    check.output(name, view, types, {"slots"});
    return as_ints(view);
  };
  const StateView view{
      .tokens = matrix("state.tokens", state.tokens, kIndexTypes, "max_len"),
      .log_probs = matrix("state.log_probs", state.log_probs, DType::kFloat32, "max_len"),
      .end_tokens = matrix("state.end_tokens", state.end_tokens, kIndexTypes, "max_end_tokens"),
      .lengths = check.index_output("state.lengths", state.lengths, "slots"),
      .max_lengths = check.index_output("state.max_lengths", state.max_lengths, "slots"),
      .skip = bytes("state.skip", state.skip, {DType::kBool, DType::kUInt8}),
      .top_k = check.index_output("state.top_k", state.top_k, "slots"),
      .reset_tokens = check.index_output("state.reset_tokens", state.reset_tokens, "slots"),
      .finished = bytes("state.finished", state.finished, DType::kUInt8),
      .cum_log_probs = check.float32_output("state.cum_log_probs", state.cum_log_probs, "slots"),
      .top_p = check.float32_output("state.top_p", state.top_p, "slots"),
      .initial_top_p = check.float32_output("state.initial_top_p", state.initial_top_p, "slots"),
      .decay = check.float32_output("state.decay", state.decay, "slots"),
      .top_p_min = check.float32_output("state.top_p_min", state.top_p_min, "slots")};
  check.require_range("max_len", view.tokens.width, 1, std::numeric_limits<int32_t>::max());
  return view;
}

void check_slot_values(Checker& check, const StateView& state, const Ints& slots, bool appends) {
  if (!check.checks_values()) return;
  const int64_t batch = check.size("batch"), count = state.tokens.rows, read = appends ? count : 0;
  const Ints picked = check.fetch(slots, batch), lengths = check.fetch(state.lengths, read),
             finished = check.fetch(state.finished, read), skip = check.fetch(state.skip, read);
  for (int64_t b = 0; b < batch; ++b) {
    const int64_t slot = picked[b];
    if (slot < 0) continue;
    check.require_value("slots", b, slot, 0, count - 1);
    if (!appends || finished[slot] || skip[slot]) continue;
    check.require_value("state.lengths", slot, lengths[slot], 0, state.tokens.width - 1);
  }
}

}  // namespace ngramops::detail

// A seed gives the same results with every processor and compiler. The digests are those of GCC on
// x86-64; the other tests show that the results are right.
#include "arrays.h"

namespace ngramops::test {
namespace {

/// FNV-1a.
struct Digest {
  uint64_t value = 0xcbf29ce484222325;

  template <class... Arrays>
  void add(const Arrays&... arrays) {
    for (const auto bytes : {std::as_bytes(std::span(arrays.values))...}) {
      for (const std::byte byte : bytes) value = (value ^ uint8_t(byte)) * 0x100000001b3;
    }
  }
};

/// Calls `body` with flat and peaked rows, in each float type.
template <class Body>
void for_each_logits(int64_t rows, int64_t vocab, const Body& body) {
  for (const double step : {0x1p-14, 0x1p-10}) {
    const F32 wide = random_array<F32>({rows, vocab}, 65521, step);
    const F16Bits half{rows, vocab};
    const BF16Bits brain{rows, vocab};
    cast(wide, half), cast(wide, brain);
    body(wide), body(half), body(brain);
  }
}

TEST(Portability, Sample) {
  constexpr int64_t kRows = 16;
  const I32 tokens{kRows};
  const F32 log_probs{kRows}, kept_log_probs{kRows};
  Digest digest;
  for (const int64_t vocab : kAwkwardSizes) {
    for_each_logits(kRows, vocab, [&](const TensorView& logits) {
      for (const SamplingParams& params : {SamplingParams{},
                                           {.temperature = 0.7f, .top_p = 0.9f},
                                           {.top_k = 40, .top_p = 0.95f},
                                           {.temperature = 1.5f, .top_k = 1000, .min_p = 0.05f}}) {
        sample(logits, params, {.seed = 7, .offset = vocab}, tokens);
        digest.add(tokens);
        sample_with_log_probs(logits, params, {.seed = 8, .offset = 1}, tokens, log_probs,
                              kept_log_probs);
        digest.add(tokens, log_probs, kept_log_probs);
      }
    });
  }
  EXPECT_EQ(digest.value, 0xfb04ac3b943aef01u);
}

TEST(Portability, Sampler) {
  constexpr int64_t kVocab = 1025;
  std::vector<std::string> pieces;
  for (int token = 0; token < kVocab; ++token) pieces.push_back(std::to_string(token) + "é");
  const RequestParams requests[] = {
      {.top_p = 0.9f, .seed = 1, .repetition_penalty = 1.3f, .frequency_penalty = 0.2f},
      {.top_k = 3, .seed = 2, .dry_multiplier = 0.8f, .dry_allowed_length = 1},
      {.seed = 3, .logprobs = 4, .top_n_sigma = 0.5f, .xtc_probability = 0.5f},
      {.seed = 4, .stop = {"77é"}, .banned_strings = std::vector<std::string>{"é1", "2é"}}};
  Digest digest;
  for_each_logits(4, kVocab, [&](const TensorView& logits) {
    SamplerMemory memory({.slots = 4,
                          .vocab_size = kVocab,
                          .max_len = 64,
                          .max_logprobs = 4,
                          .vocabulary = Vocabulary(Strings(pieces.begin(), pieces.end()))});
    Sampler sampler(memory.options, memory.arrays);
    for (int slot = 0; slot < 4; ++slot) sampler.add(slot, I32({2}, {5, 6}), requests[slot]);
    const StepArrays out(4, 4);
    for (int step = 0; step < 60; ++step) {
      sampler.step({.logits = logits}, out.step);
      digest.add(out.tokens, out.finished, out.ranks, out.top_tokens, out.excess);
      digest.add(out.log_probs, out.top_log_probs);
    }
  });
  EXPECT_EQ(digest.value, 0x7bdc11ac2d9056e2u);
}

TEST(Portability, EveryFloat16) {
  F16Bits halves{1 << 16};
  std::iota(halves.values.begin(), halves.values.end(), 0);
  const F32 wide{1 << 16}, scale = random_array<F32>({1 << 16}, 4099, 0x1p-11);
  const I8 quantized{1 << 16};
  Digest digest;
  cast(halves, wide);
  digest.add(wide);
  mul_add(wide, scale, scale, wide);
  cast(wide, halves), quantize(wide, 0.05f, /*gelu=*/true, quantized);
  digest.add(wide, halves, quantized);
  EXPECT_EQ(digest.value, 0x740f0c8fc927ae3bu);
}

}  // namespace
}  // namespace ngramops::test

#include <cmath>

#include "arrays.h"
#include "serving/pool.h"

namespace ngramops::test {
namespace {

int32_t next_token(Sampler& sampler, const F32& logits, int32_t slot) {
  StepArrays out(1, 2);
  sampler.step({.logits = logits, .slots = I32({1}, {slot})}, out.step);
  return out.tokens.values[0];
}

TEST(Sampler, GivesTheTokensOfTheSeparateOps) {
  for (const int64_t vocab : kAwkwardSizes) {
    const F32 logits = random_array<F32>({1, vocab}, 97, 0.125);
    SamplerMemory memory({.slots = 2, .vocab_size = vocab, .max_len = 20, .max_logprobs = 2});
    Sampler sampler(memory.options, memory.arrays);
    Ids history{0, -200};
    sampler.add(1, I32({2}, history),
                {.top_p = 0.9f, .seed = 7, .repetition_penalty = 1.5f, .frequency_penalty = 2});
    for (int64_t length = 2; length < 20; ++length) {
      const F32 edited{1, vocab};
      const I32 wanted{1};
      apply_penalties(logits, {.tokens = I32({1, length}, history), .ends = length},
                      {.repetition = 1.5f, .frequency = 2.0f, .output_starts = 2}, edited);
      sample(edited, {.top_p = 0.9f}, {.seed = I64({1}, {7}), .offset = length}, wanted);
      history.push_back(wanted.values[0]);
      ASSERT_EQ(next_token(sampler, logits, 1), history.back()) << vocab;
    }
    EXPECT_EQ(memory.finished.values[1], Finished::kLength);
    EXPECT_EQ(Ids(memory.tokens.values.begin() + 20, memory.tokens.values.end()), history);
  }
}

TEST(Sampler, ForksAppendsAndRemoves) {
  const F32 logits({1, 4}, {0, 1, 3, 2});
  SamplerMemory memory({.slots = 2, .vocab_size = 4, .max_len = 9, .max_logprobs = 2});
  Sampler sampler(memory.options, memory.arrays);
  const int64_t pool = sampler.pool_free();
  const uint64_t seed = sampler.add(0, I32{0}, {.temperature = 0, .bad_words_ids = {{1, 2}}});
  EXPECT_NE(sampler.fork(0, 1), seed);
  sampler.append(I32({1}, {1}), I32({1}, {1}));
  EXPECT_EQ(next_token(sampler, logits, 0), 2);
  EXPECT_EQ(next_token(sampler, logits, 1), 3);
  EXPECT_REFUSED("logit_bias", sampler.add(0, I32{0}, {.logit_bias = {{4, 1}}}));
  EXPECT_ERROR(std::out_of_range, "slot must be", sampler.remove(2));
  EXPECT_EQ(memory.lengths.values, (Ids{1, 2}));
  sampler.remove(0), sampler.remove(1);
  EXPECT_EQ(next_token(sampler, logits, 0), -1);
  EXPECT_EQ(sampler.pool_free(), pool);
}

TEST(Sampler, StopsAtAStringAndBansAnother) {
  const F32 logits({1, 4}, {3, 2, 1, 0});
  SamplerMemory memory({.slots = 1,
                        .vocab_size = 4,
                        .max_len = 9,
                        .max_logprobs = 0,
                        .vocabulary = Vocabulary(Strings{"a", "ab", "b!", "c"})});
  Sampler sampler(memory.options, memory.arrays);
  sampler.add(
      0, I32{0},
      {.temperature = 0, .stop = {"x", "ab"}, .banned_strings = std::vector<std::string>{"aa"}});
  StepArrays out(1, 0);
  const auto step = [&] {
    sampler.step({.logits = logits}, out.step);
    return Ids{out.tokens.values[0], out.stops.values[0], out.excess.values[0]};
  };
  EXPECT_EQ(step(), (Ids{0, -1, 1}));
  EXPECT_EQ(step(), (Ids{2, 1, 3}));
  EXPECT_EQ(memory.finished.values[0], Finished::kStop);
}

TEST(Sampler, RefusesMemoryOfAnotherSize) {
  SamplerMemory memory({.slots = 2, .vocab_size = 4, .max_len = 9});
  memory.options.pool_bytes = 16;
  EXPECT_REFUSED("set by memory_bytes", Sampler(memory.options, memory.arrays));
}

TEST(Sampler, ThePoolClosesItsGapsOnlyWhenItMust) {
  detail::PoolAllocator pool(4, 0, 64);
  std::vector<detail::PoolMove> moves;
  for (int slot = 0; slot < 4; ++slot) EXPECT_EQ(pool.allocate(slot, 16, moves), 16 * slot);
  pool.release(0), pool.release(2);
  EXPECT_EQ(pool.allocate(2, 16, moves), 0);
  EXPECT_TRUE(moves.empty());
  pool.release(2);
  EXPECT_EQ(pool.allocate(0, 32, moves), 32);
  ASSERT_EQ(moves.size(), 2);
  EXPECT_EQ(std::tuple(moves[1].block, moves[1].from, moves[1].to), std::tuple(3, 48, 16));
}

TEST(Scores, MatchAUniformRowAfterAMask) {
  for (const int64_t vocab : kAwkwardSizes) {
    const int64_t words = (vocab + 31) / 32, kept = (vocab + 1) / 2;
    const F32 logits({1, vocab}, Reals(vocab, 3)), log_probs{1}, entropy{1}, top_log_probs{1, 1};
    const I32 ranks{1}, top_tokens{1, 1};
    apply_bitmask(logits, I32({1, words}, Ids(words, 0x55555555)), {}, logits);
    score_tokens(logits, I64({1}, {2 * kept - 2}), 1.0f,
                 {log_probs, ranks, entropy, top_tokens, top_log_probs});
    EXPECT_NEAR(log_probs.values[0], -std::log(kept), 1e-5);
    EXPECT_NEAR(entropy.values[0], std::log(kept), 1e-5);
    EXPECT_EQ(ranks.values[0], kept);
    EXPECT_EQ(top_tokens.values[0], 0);
  }
}

}  // namespace
}  // namespace ngramops::test

#include "arrays.h"

namespace ngramops::test {
namespace {

/// Rows that favour tokens 2, 0, 1 and 3.
const F32 kTreeLogits({1, 4, 4}, {0, 0, 1, 0, 1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0, 1});

TEST(Drafts, VerificationFollowsTheTree) {
  const I32 tokens{1, 4}, counts{1}, nodes{1, 4};
  verify_draft({kTreeLogits, I32({1, 3}, {1, 2, 1}), I32({1, 3}, {0, 0, 2})}, {.temperature = 0.0f},
               {}, {tokens, counts, nodes});
  EXPECT_EQ(tokens.values, (Ids{2, 1, 3, -1}));
  EXPECT_EQ(nodes.values, (Ids{0, 2, 3, -1}));
  EXPECT_EQ(counts.values[0], 3);
  EXPECT_REFUSED("not uniform", verify_draft({kTreeLogits, I32{1, 3}}, {}, {.uniform = 0.5f},
                                             {tokens, counts, nodes}));
}

TEST(Drafts, ASamplerEditsEachRowOfItsOwnTree) {
  SamplerMemory memory({.slots = 1, .vocab_size = 4, .max_len = 9, .max_logprobs = 0});
  Sampler sampler(memory.options, memory.arrays);
  sampler.add(0, I32({3}, {3, 2, 3}), {.temperature = 0, .bad_words_ids = {{2, 0}}});
  const I32 drafts{1, 3}, parents{1, 3};
  propose_tree({.tokens = memory.tokens}, {.count = 3, .fill = false}, {drafts, parents});
  EXPECT_EQ(drafts.values, (Ids{2, 3, -1}));
  EXPECT_EQ(parents.values, (Ids{0, 1, -1}));
  const StepsArrays out(1, 4, 0);
  sampler.verify({{kTreeLogits, drafts, parents}}, out.steps);
  EXPECT_EQ(out.tokens.values, (Ids{2, 1, -1, -1}));
  EXPECT_EQ(memory.lengths.values[0], 5);
}

}  // namespace
}  // namespace ngramops::test

#include "arrays.h"

namespace ngramops::test {
namespace {

/// One row of zero logits, edited in place.
class Masks : public testing::Test {
 protected:
  static constexpr int kVocab = 8;

  /// Gives fresh logits, and the history to edit them by.
  History after(const Ids& past) {
    std::ranges::fill(logits.values, 0.0f);
    return {.tokens = tokens_.emplace(Sizes{1, std::ssize(past)}, past)};
  }

  Ids tokens_at(float value) const {
    Ids found;
    for (int token = 0; token < kVocab; ++token) {
      if (logits.values[token] == value) found.push_back(token);
    }
    return found;
  }

  Ids banned() const { return tokens_at(-kInf); }
  Ids kept() const { return tokens_at(0); }

  F32 logits{1, kVocab};
  const TokenTrie trie = trie_of({{1, 2, 3}, {2, 4}, {2, 5, 6}, {7}, {1, 2}});

 private:
  std::optional<I32> tokens_;
};

TEST_F(Masks, ContinuationsComeFromEveryMatchingSuffix) {
  mask_continuations(logits, trie, after({0, 1, 2}), 0, {.fill = -5}, logits);
  EXPECT_EQ(tokens_at(-5), (Ids{3, 4, 5}));
  mask_continuations(logits, trie, after({0, 1, 2}), 0, {.reverse = true}, logits);
  EXPECT_EQ(kept(), (Ids{3, 4, 5}));
  mask_continuations(logits, trie, after({0}), 0, {.reverse = true}, logits);
  EXPECT_EQ(std::ssize(banned()), kVocab);
}

TEST_F(Masks, BansOnlyTokensThatEndAPhrase) {
  ban_phrases(logits, trie, after({0, 1, 2}), 0, logits);
  EXPECT_EQ(banned(), (Ids{3, 4, 7}));
  ban_phrases(logits, trie, after({1, -1, 2}), 0, logits);
  EXPECT_EQ(banned(), (Ids{4, 7}));
}

TEST_F(Masks, GroupsPickTheList) {
  const TokenTrie lists = trie_of({{1}, {2}}, {}, Ids{0, 5});
  for (const auto& [group, wanted] : {std::pair{0, Ids{1}}, {5, {2}}, {3, {}}}) {
    ban_phrases(logits, lists, after({0}), group, logits);
    EXPECT_EQ(banned(), wanted) << group;
  }
}

TEST_F(Masks, BiasesOfOneTokenAddUp) {
  const TokenTrie biased = trie_of({{3}, {2, 3}, {2, 4}, {2, 4}, {5, 6}}, Reals{1, 2, 4, 8, 16});
  bias_phrases(logits, biased, after({2}), 0, logits);
  EXPECT_EQ(logits.values, (Reals{0, 0, 0, 3, 8, 0, 0, 0}));
  EXPECT_REFUSED("bias_phrases: trie must have values",
                 bias_phrases(logits, trie, after({2}), 0, logits));
}

TEST_F(Masks, AllowsOnlyPathsOfTheTrie) {
  for (const auto& [past, wanted] :
       {std::pair{Ids{}, Ids{1, 2, 7}}, {{2}, {4, 5}}, {{1, 2}, {0, 3}}, {{6, 2}, {0}}}) {
    allow_phrases(logits, trie, after(past), 0, 0, logits);
    EXPECT_EQ(kept(), wanted);
  }
}

TEST_F(Masks, RepeatsRespectTheWindowAndTheExemptTokens) {
  const Ids past{1, 2, 1, 3, 1};
  ban_repeats(logits, after(past), {.n = 2}, logits);
  EXPECT_EQ(banned(), (Ids{2, 3}));
  ban_repeats(logits, after(past), {.n = 2, .window = 3}, logits);
  EXPECT_EQ(banned(), (Ids{3}));
  ban_repeats(logits, after(past), {.n = 1, .exempt = I32({1}, {2})}, logits);
  EXPECT_EQ(banned(), (Ids{1, 3}));
}

TEST_F(Masks, RepeatsMatchABruteForceSearch) {
  for (int length = 1; length < 200; length += 7) {
    const Ids past = random_array<I32>({length}, 3).values;
    for (int n = 1; n <= std::min(length, 6); ++n) {
      Ids wanted, gram(past.end() - (n - 1), past.end());
      gram.push_back(0);
      for (; gram.back() < kVocab; ++gram.back()) {
        if (!std::ranges::search(past, gram).empty()) wanted.push_back(gram.back());
      }
      ban_repeats(logits, after(past), {.n = n}, logits);
      ASSERT_EQ(banned(), wanted) << "length " << length << ", n " << n;
    }
  }
}

TEST(Penalties, ApplyOnceATokenAndCountOnlyTheOutput) {
  F32 out{1, 4};
  apply_penalties(F32({1, 4}, {4, -4, 4, 4}), {.tokens = I32({1, 5}, {2, 0, 0, 1, 9})},
                  {.repetition = 2.0f, .presence = 0.25f, .frequency = 0.5f, .output_starts = 1},
                  out);
  EXPECT_EQ(out.values, (Reals{2 - 1.25f, -8 - 0.75f, 2, 4}));
}

TEST(FindPhrases, GivesTheFirstToEndAndOfThoseTheLongest) {
  const TokenTrie stops = trie_of({{2, 3}, {1, 2, 3}, {4}});
  const I32 table({1, 6}, {0, 1, 2, 3, 4, 0}), rows({4}, {0, 0, 0, -1}), since({4}, {0, 4, 5, 0});
  I32 ends{4}, phrases{4};
  find_phrases(stops, {.tokens = table, .rows = rows}, 0, since, ends, phrases);
  EXPECT_EQ(ends.values, (Ids{4, 5, -1, -1}));
  EXPECT_EQ(phrases.values, (Ids{1, 2, -1, -1}));
}

TEST(ProposeDraft, CopiesWhatFollowedTheLongestSuffix) {
  const auto draft = [](const DraftOptions& options) {
    I32 out{1, options.count};
    propose_draft({.tokens = I32({1, 11}, {1, 2, 3, 4, 1, 2, 5, 2, 6, 1, 2})}, options, out);
    return out.values;
  };
  EXPECT_EQ(draft({.count = 6}), (Ids{5, 2, 6, 1, 2, -1}));
  EXPECT_EQ(draft({.count = 2, .latest = false}), (Ids{3, 4}));
  EXPECT_EQ(draft({.count = 2, .max_n = 1}), (Ids{6, 1}));
  EXPECT_EQ(draft({.count = 2, .min_n = 3}), (Ids{-1, -1}));
  EXPECT_EQ(draft({.count = 3, .end_token = 6}), (Ids{5, 2, -1}));
}

TEST(TokenTrie, CountsDistinctPhrasesAndRefusesBadOnes) {
  const TokenTrie trie = trie_of({{1, 2}, {}, {1, 2, -1, 9}, {3}});
  EXPECT_EQ(trie.num_phrases(), 2);
  EXPECT_EQ(TokenTrie(trie.phrases()).num_nodes(), trie.num_nodes());
  EXPECT_REFUSED("phrases[1][0] must be a token id, or -1 to end the phrase, got -2",
                 trie_of({{1}, {-2}}));
  EXPECT_REFUSED("values must have one entry for each of the 1 phrases, got 2",
                 trie_of({{1}}, Reals{1, 2}));
  EXPECT_REFUSED("offsets must ascend", TokenTrie({.tokens = {1}, .offsets = {0, 2}}));
}

}  // namespace
}  // namespace ngramops::test

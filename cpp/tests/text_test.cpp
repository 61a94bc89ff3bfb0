#include "arrays.h"

namespace ngramops::test {
namespace {

const Vocabulary kVocabulary(Strings{"Par", "is", "ish", " Paris.", "ty", ""});

TEST(Strings, AreFoundAcrossTokens) {
  const StringSet strings(kVocabulary, Strings{"x", "Paris"});
  const I32 ends{2}, found{2}, excess{2};
  find_strings(strings, {.tokens = I32({2, 4}, {4, 0, 5, 2, 0, 4, 1, 9})}, 0, 0,
               {ends, found, excess});
  EXPECT_EQ(ends.values, (Ids{4, -1}));
  EXPECT_EQ(found.values, (Ids{1, -1}));
  EXPECT_EQ(excess.values, (Ids{6, 0}));
}

TEST(Strings, BanEveryTokenThatCompletesOne) {
  const F32 logits({1, 5}, Reals(5, 1));
  ban_strings(logits, StringSet(kVocabulary, Strings{"Paris"}), {.tokens = I32({1, 1}, {0})}, 0,
              logits);
  EXPECT_EQ(logits.values, (Reals{1, -INFINITY, -INFINITY, -INFINITY, 1}));
  EXPECT_REFUSED("strings[0] must have 1 to", StringSet(kVocabulary, Strings{""}));
}

TEST(Dry, LowersTheTokenThatExtendsARepeat) {
  const F32 logits({1, 5}, Reals(5, 0));
  penalize_repeats(logits, {.tokens = I32({1, 7}, {1, 2, 3, 4, 1, 2, 3})}, {.multiplier = 2.0f},
                   logits);
  EXPECT_EQ(logits.values, (Reals{0, 0, 0, 0, -3.5}));
}

}  // namespace
}  // namespace ngramops::test

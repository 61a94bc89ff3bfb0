#include "arrays.h"

namespace ngramops::test {
namespace {

/// The last two and three tokens as decimal numbers, modulo 7 and 11.
NgramHash decimal_hash(std::vector<int64_t> eos = {}, std::vector<int64_t> ignored = {}) {
  return NgramHash({.orders = {2, 3},
                    .multipliers = {{1, 10}, {1, 10, 100}},
                    .moduli = {7, 11},
                    .eos_tokens = eos,
                    .ignore_tokens = ignored});
}

Ids ids_of(const NgramHash& hash, const Ids& prompt) {
  I32 out{1, std::ssize(prompt), hash.columns()};
  ngram_ids(hash, {.tokens = I32({1, std::ssize(prompt)}, prompt)}, false, out);
  return out.values;
}

TEST(NgramIds, SumsBackToTheFirstStop) {
  EXPECT_EQ(ids_of(decimal_hash(), {3, 4, 5}),
            (Ids{3, 7 + 3, 34 % 7, 7 + 34 % 11, 45 % 7, 7 + 345 % 11}));
  EXPECT_EQ(ids_of(decimal_hash({4}), {3, 4, 5}), (Ids{3, 10, 6, 8, 5, 12}));
  EXPECT_EQ(ids_of(decimal_hash({}, {4}), {3, 4, 5}), (Ids{3, 10, 0, 7, 5, 12}));
  EXPECT_EQ(ids_of(decimal_hash(), {3, -1, 5}), (Ids{3, 10, -1, -1, 5, 12}));
}

TEST(NgramIds, XorsMappedTokensAndThePad) {
  const NgramHash hash({.orders = {2},
                        .multipliers = {{3, 5}},
                        .moduli = {13},
                        .combine = NgramHash::Combine::kXor,
                        .token_map = std::vector<int64_t>{2, 7},
                        .pad = 1});
  EXPECT_EQ(ids_of(hash, {0, 1}), (Ids{(6 ^ 5) % 13, (21 ^ 10) % 13}));
}

TEST(NgramIds, DecodingThroughATableEqualsOnePrefill) {
  const NgramHash hash = NgramHash::longcat(50, 1000, 4, 2, 2);
  const Ids prompt = random_array<I32>({40}, 6).values;
  I32 table{2, 40}, out{1, hash.columns()};
  const I64 rows({1}, {1});
  Ids stepwise;
  for (int32_t at = 0; at < 40; ++at) {
    const I32 token({1}, {prompt[at]}), position({1}, {at});
    ngram_ids(hash, {.tokens = token, .table = table, .rows = rows, .positions = position}, true,
              out);
    stepwise.insert(stepwise.end(), out.values.begin(), out.values.end());
  }
  EXPECT_EQ(stepwise, ids_of(hash, prompt));
  Ids stored(40, kPoison);
  stored.insert(stored.end(), prompt.begin(), prompt.end());
  EXPECT_EQ(table.values, stored);
}

TEST(NgramIds, RaggedRequestsStartFreshAndTheRestIsPadding) {
  I64 out{4, 2};
  ngram_ids(decimal_hash(), {.tokens = I32({4}, {3, 4, 5, 6}), .counts = I32({3}, {2, 0, 1})},
            false, out);
  EXPECT_EQ(out.values, (std::vector<int64_t>{3, 10, 6, 8, 5, 12, -1, -1}));
}

TEST(NgramHash, PresetsHaveTheirModelsSizes) {
  EXPECT_EQ(NgramHash::longcat(131072, 78 * 131072, 4, 4, 2).num_rows(), 122'683'536);
  const NgramHash qwen = NgramHash::qwen(248320, 20'000'000, 3, 8, 248044);
  EXPECT_EQ(qwen.num_rows(), 320'001'446);
  EXPECT_EQ(qwen.parameters().multipliers.back(),
            (std::vector<uint64_t>{23703573157769, 20109073645365, 8052911324071}));
  const NgramHash::EngramOptions deepseek{.layer_ids = {1, 14}, .layer = 1, .pad_token = 2};
  EXPECT_EQ(NgramHash::engram(99092, 16'000'000, 4, 8, deepseek).num_rows(), 384'006'168);
}

TEST(NgramHash, RefusesParametersPastItsLimits) {
  EXPECT_REFUSED("orders[0] must be between 1 and 16, got 17",
                 NgramHash({.orders = {17}, .multipliers = {{1}}, .moduli = {5}}));
  EXPECT_REFUSED("num_rows must be below 2^31", NgramHash::longcat(10, 1 << 30, 3, 2, 0));
}

TEST(TokenTable, ABadRowThrowsWithChecksAndIsPaddingWithout) {
  I32 table({2, 3}, Ids(6, 0));
  const I32 tokens({2, 2}, {1, 2, 3, 4}), rows({2}, {1, 2});
  const Requests requests{.tokens = tokens, .table = table, .rows = rows, .positions = 1};
  EXPECT_ERROR(std::out_of_range, "update_token_table: rows[1] must be at most 1, got 2",
               update_token_table(requests, {.value_checks = ValueChecks::kOn}));
  EXPECT_EQ(table.values, Ids(6, 0));
  update_token_table(requests, {.value_checks = ValueChecks::kOff});
  EXPECT_EQ(table.values, (Ids{0, 0, 0, 0, 1, 2}));
}

TEST(Embedding, GivesZerosForNegativeIdsAndOtherShards) {
  const F32 weight({2, 2}, {1, 2, 3, 4});
  F32 out{3, 2};
  embedding({.weight = weight}, I32({3}, {1, -1, 0}), out);
  EXPECT_EQ(out.values, (Reals{3, 4, 0, 0, 1, 2}));
  embedding({.weight = weight, .first_row = 10}, I64({3}, {9, 11, 12}), out);
  EXPECT_EQ(out.values, (Reals{0, 0, 3, 4, 0, 0}));
}

TEST(Embedding, ScalesQuantizedRowsByBlock) {
  F32 out{1, 4};
  const I8 weight({2, 4}, {0, 0, 0, 0, 1, -2, 3, -4});
  embedding({.weight = weight, .scales = F32({2, 2}, {1, 1, 0.5f, 10})}, I32({1}, {1}), out);
  EXPECT_EQ(out.values, (Reals{0.5f, -1, 30, -40}));
}

TEST(NgramEmbedding, PutsEachColumnsRowSideBySide) {
  F32 weight{18, 2}, out{1, 2, 4};
  std::iota(weight.values.begin(), weight.values.end(), 0.0f);
  const I32 tokens({1, 2}, {3, 4});
  ngram_embedding(decimal_hash(), {.weight = weight}, {.tokens = tokens}, false, out);
  EXPECT_EQ(out.values, (Reals{6, 7, 20, 21, 12, 13, 16, 17}));
  EXPECT_REFUSED(
      "weight must have at least the hash's 18 rows, got 17",
      ngram_embedding(decimal_hash(), {.weight = F32{17, 2}}, {.tokens = tokens}, false, out));
}

}  // namespace
}  // namespace ngramops::test

#include <cmath>

#include "arrays.h"

namespace ngramops::test {
namespace {

const Reals kLogShares{std::log(0.1f), std::log(0.4f), std::log(0.2f), std::log(0.3f)};

int32_t draw(const Reals& row, const SamplingParams& params, const Randomness& randomness) {
  I32 token{1};
  sample(F32({1, std::ssize(row)}, row), params, randomness, token);
  return token.values[0];
}

Ids kept_by(const Reals& row, const SamplingParams& params) {
  F32 logits({1, std::ssize(row)}, row);
  filter_logits(logits, params, logits);
  Ids kept;
  for (int token = 0; token < std::ssize(row); ++token) {
    if (logits.values[token] == -kInf) continue;
    EXPECT_EQ(logits.values[token], row[token]);
    kept.push_back(token);
  }
  return kept;
}

TEST(Sample, WalksTheTokensInRankOrder) {
  for (const auto& [u, token] :
       {std::pair{0.0f, 1}, {0.39f, 1}, {0.41f, 3}, {0.8f, 2}, {1.0f, 0}}) {
    EXPECT_EQ(draw(kLogShares, {}, {.uniform = u}), token) << u;
  }
  EXPECT_EQ(draw(kLogShares, {.temperature = 0.0f}, {.uniform = 1.0f}), 1);
  EXPECT_EQ(draw(kLogShares, {.temperature = 0.5f}, {.uniform = 0.5f}), 1);  // 16 / 30
  EXPECT_EQ(draw({0, -kInf, 0, -kInf}, {}, {.uniform = 1.0f}), 2);
  EXPECT_EQ(draw({9, kInf, kInf, 9}, {}, {.uniform = 1.0f}), 2);
}

TEST(Sample, StaysCloseToFloat64AtEverySize) {
  for (const int64_t vocab : kAwkwardSizes) {
    const Reals row = random_array<F32>({vocab}, 97, 0.125).values;
    std::vector<double> running(vocab);
    double total = 0;
    for (const int32_t token : ranking(row)) running[token] = total += std::exp(double{row[token]});
    for (const float u : {0.01f, 0.3f, 0.77f, 0.999f}) {
      const int32_t token = draw(row, {}, {.uniform = u});
      EXPECT_GT(running.at(token) / total, u - 1e-4) << vocab;
      EXPECT_LT((running.at(token) - std::exp(row[token])) / total, u + 1e-4) << vocab;
    }
  }
}

TEST(Sample, SeedsFollowPhilox) {
  // Its published first word for a zero key and counter is 0x6627e8d5.
  EXPECT_EQ(draw(Reals(1 << 16, 0), {}, {.seed = 0, .offset = 0}), 0x6627);
  EXPECT_REFUSED("seed needs an offset", draw({0}, {}, {.seed = 1}));
}

TEST(Sample, FrequenciesMatchTheKeptDistribution) {
  constexpr int64_t kDraws = 20000;
  const F32 row({1, 4}, kLogShares);
  ConstTensorView logits = row;
  logits.shape[0] = kDraws;
  logits.strides[0] = 0;
  I32 tokens{kDraws};
  sample(logits, {.top_p = 0.8f}, {.seed = 5, .offset = 9}, tokens);
  for (const auto& [token, ninths] : {std::pair{1, 4}, {2, 2}, {3, 3}}) {
    EXPECT_NEAR(std::ranges::count(tokens.values, token), kDraws * ninths / 9, 300) << token;
  }
  EXPECT_EQ(std::ranges::count(tokens.values, 0), 0);
}

TEST(Sample, ABrokenRowLeavesTheOthersAlone) {
  I64 tokens{3};
  sample(F32({3, 2}, {1, kNaN, -kInf, -kInf, 1, 2}), {.top_k = 1}, {}, tokens);
  EXPECT_EQ(tokens.values, (std::vector<int64_t>{-1, -1, 1}));
}

TEST(Sample, ReportsBothLogProbabilities) {
  I32 token{1};
  F32 overall{1}, among_kept{1};
  sample_with_log_probs(F32({1, 4}, kLogShares), {.top_k = 2}, {.uniform = 0.9f}, token, overall,
                        among_kept);
  EXPECT_EQ(token.values[0], 3);
  EXPECT_NEAR(overall.values[0], std::log(0.3), 1e-4);
  EXPECT_NEAR(among_kept.values[0], std::log(3.0 / 7), 1e-4);
}

TEST(FilterLogits, AppliesTopKThenTopPThenMinP) {
  EXPECT_EQ(kept_by(kLogShares, {.top_k = 3}), (Ids{1, 2, 3}));
  EXPECT_EQ(kept_by(kLogShares, {.top_p = 0.5f}), (Ids{1, 3}));
  EXPECT_EQ(kept_by(kLogShares, {.top_k = 2, .top_p = 0.5f}), (Ids{1}));
  EXPECT_EQ(kept_by(kLogShares, {.min_p = 0.6f}), (Ids{1, 3}));
  EXPECT_REFUSED("top_p[0] must be between 0 and 1, got -3",
                 kept_by(kLogShares, {.top_p = F32({1}, {-3})}));
}

TEST(FilterLogits, BreaksTiesByLowerId) {
  for (const int64_t vocab : kAwkwardSizes) {
    const Reals row = random_array<F32>({vocab}, 3).values;
    Ids wanted = ranking(row);
    wanted.resize(vocab / 2 + 1);
    std::ranges::sort(wanted);
    EXPECT_EQ(kept_by(row, {.top_k = vocab / 2 + 1}), wanted) << vocab;
  }
}

}  // namespace
}  // namespace ngramops::test

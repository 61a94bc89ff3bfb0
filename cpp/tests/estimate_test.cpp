#include "sampling/cpu/estimate.h"

#include <random>

#include "arrays.h"
#include "sampling/cpu/sample.h"

namespace ngramops::test {
namespace {

using detail::Fraction;

Reals normal_row(int64_t width, float mean, float deviation) {
  std::mt19937 source(width);
  std::normal_distribution normal(mean, deviation);
  Reals row(width);
  for (float& value : row) value = normal(source);
  return row;
}

/// Moves the values that the estimate samples, so that they mislead it.
Reals with_sample_moved(Reals row, float by) {
  for (size_t i = 0; i < row.size(); ++i)
    if (i / detail::kTileColumns % detail::kSampleStep == 0) row[i] += by;
  return row;
}

detail::RowParams top_p_params(float top_p, float temperature, float u) {
  return {.live = true,
          .valid = true,
          .cuts = top_p < 1,
          .goal = detail::Goal::kToken,
          .temperature = temperature,
          .factor = detail::kLog2E / temperature,
          .top_p = Fraction::of(top_p),
          .u = Fraction::of(u)};
}

void expect_tight_bounds(const Reals& logits, float temperature) {
  detail::CpuRow row(std::ssize(logits), DType::kFloat32);
  const detail::RowParams params = top_p_params(0.9f, temperature, 0.5f);
  const detail::RowEstimate estimate(row, logits.data(), params);
  row.build_histogram(detail::Binning::around(estimate.stats().best, params.factor, false),
                      {estimate.stats().candidates.first, row.codec().last_above(-kInf)});
  EXPECT_LE(estimate.total().least, row.total());
  EXPECT_GE(estimate.total().most, row.total());
  EXPECT_LT(estimate.total().most - estimate.total().least, row.total() / 1000);
}

TEST(RowEstimate, BoundsTheWeightOfRandomRows) {
  for (const int64_t width : {1, 15, 16, 257, 528, 40'001}) {
    for (const float mean : {0.0f, -300.0f, 50'000.0f}) {
      for (const float temperature : {0.05f, 0.7f, 30.0f}) {
        SCOPED_TRACE(testing::Message() << width << " " << mean << " " << temperature);
        for (const float moved : {0.0f, -1e9f, -kInf})
          expect_tight_bounds(with_sample_moved(normal_row(width, mean, 2), width > 16 ? moved : 0),
                              temperature);
      }
    }
  }
}

TEST(RowEstimate, BoundsTheWeightWhenAllRoundingsAgree) {
  for (const float value : normal_row(2000, 0, 5)) expect_tight_bounds(Reals(512, value), 1);
}

TEST(RowEstimate, BoundsTheWeightOfManyTokensThatWeighNothing) {
  Reals row(1 << 22, -28);
  row[7] = 0.01f;
  expect_tight_bounds(row, 1);
}

TEST(RowEstimate, ChangesNoDraw) {
  constexpr int64_t kWidth = 30'001;
  const Reals flat = normal_row(kWidth, 0, 2);
  Reals ties = flat;
  for (float& value : ties) value = std::round(8 * value) / 8;
  detail::CpuRow row(kWidth, DType::kFloat32);
  std::mt19937 source(1);
  for (const Reals& logits : {flat, ties, normal_row(kWidth, 9, 1), with_sample_moved(flat, 1),
                              with_sample_moved(flat, -1)}) {
    for (const float top_p : {0.4f, 0.9f, 0.99f, 1.0f}) {
      for (int i = 0; i < 100; ++i) {
        const float u = i < 2 ? i : std::uniform_real_distribution<float>()(source);
        detail::RowParams params = top_p_params(top_p, 1, u);
        const int32_t token = sample_row(row, logits.data(), params).token;
        params.goal = detail::Goal::kTokenAndLogProbs;  // This takes no shortcut.
        ASSERT_EQ(token, sample_row(row, logits.data(), params).token) << top_p << " " << u;
      }
    }
  }
}

}  // namespace
}  // namespace ngramops::test

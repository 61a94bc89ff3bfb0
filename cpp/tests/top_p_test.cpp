#include <cmath>

#include "arrays.h"

namespace ngramops::test {
namespace {

using Flags = std::vector<uint8_t>;

U8 workspace_for(const TensorView& probs) {
  return U8{plan_top_p(probs.shape[0], probs.shape[1]).total_bytes};
}

TEST(SampleTopP, TheBoundaryTokenIsKeptOrClipped) {
  const F32 probs({2, 4}, {0.1f, 0.4f, 0.2f, 0.3f, 0, -1, 0, 0});
  const U8 workspace = workspace_for(probs);
  for (const TopPMethod method : {TopPMethod::kSelect, TopPMethod::kSort}) {
    const auto tokens = [&](Boundary boundary, float u) {
      I32 out{2};
      sample_top_p(probs, 0.5f, 0, {boundary, method, workspace}, {.uniform = u}, out);
      return out.values;
    };
    EXPECT_EQ(tokens(Boundary::kKeep, 0.56f), (Ids{1, -1}));
    EXPECT_EQ(tokens(Boundary::kKeep, 0.58f), (Ids{3, -1}));
    EXPECT_EQ(tokens(Boundary::kClip, 0.79f), (Ids{1, -1}));
    EXPECT_EQ(tokens(Boundary::kClip, 0.81f), (Ids{3, -1}));
  }
}

TEST(SampleTopP, BothMethodsAgreeOnRowsFullOfTies) {
  for (const int64_t vocab : kAwkwardSizes) {
    const F32 probs = random_array<F32>({5, vocab}, 5, 0.01);
    const F32 top_p({5}, {0, 0.3f, 0.9f, 0.999f, 1});
    const Randomness seeded{.seed = 3, .offset = vocab};
    I32 selected{5}, sorted{5};
    sample_top_p(probs, top_p, 0, {}, seeded, selected);
    sample_top_p(probs, top_p, 0, {.method = TopPMethod::kSort, .workspace = workspace_for(probs)},
                 seeded, sorted);
    EXPECT_EQ(selected.values, sorted.values) << vocab;
  }
}

TEST(TopPTokens, ListsTheNucleusInAWorkspaceOfAnyAlignment) {
  const F32 probs({1, 4}, {0.1f, 0.4f, 0.2f, 0.3f});
  const int64_t bytes = plan_top_p(1, 4).total_bytes;
  U8 buffer{bytes + 2};
  I32 out{1, 4};
  top_p_tokens(probs, 0.8f, 0, {&buffer.values[1], DType::kUInt8, {bytes}}, out);
  EXPECT_EQ(out.values, (Ids{1, 3, 2, -1}));
  EXPECT_EQ((Flags{buffer.values.front(), buffer.values.back()}), Flags(2, kPoison));
  EXPECT_REFUSED(
      "workspace must hold the " + std::to_string(bytes) + " bytes of plan_top_p(1, 4), got 9",
      top_p_tokens(probs, 0.8f, 0, U8{9}, out));
}

TEST(PlanTopP, SegmentsAreAlignedAndDisjointAndGrowPastTwoToThe31) {
  constexpr int64_t kVocab = 151936;
  int64_t smaller_total = 0;
  for (const int64_t batch : {1, 2, 1024, 14134, 14135, 14136, 28269, 1 << 20, 2147483647}) {
    const TopPPlan plan = plan_top_p(batch, kVocab);
    int64_t end = 0;
    for (const TopPPlan::Segment& segment : plan.segments) {
      EXPECT_EQ(segment.offset % 256, 0) << segment.name;
      EXPECT_GE(segment.offset, end) << segment.name;
      end = segment.offset + segment.bytes;
    }
    EXPECT_GE(end,
              8 * std::min<int64_t>(batch, 14134) * kVocab);  // A key and an id for each token.
    EXPECT_GE(plan.total_bytes, std::max(end + 255, smaller_total)) << batch;
    smaller_total = plan.total_bytes;
  }
  EXPECT_EQ(plan_top_p(1 << 20, kVocab, DType::kFloat16, TopPMethod::kSelect).total_bytes, 0);
  EXPECT_REFUSED("plan_top_p: vocab must be at most 4194304", plan_top_p(1, kMaxSamplingVocab + 1));
  EXPECT_ERROR(DTypeError, "got int8", plan_top_p(1, 1, DType::kInt8));
}

TEST(DecodeState, StepsUntilAnEndTokenOrTheLength) {
  StateArrays arrays(3, 2);
  arrays.state.configure({}, {.top_p = 0.0f, .skip = I32({3}, {0, 0, 1}), .end_tokens = 0});
  const F32 probs({3, 2}, {0.25f, 0.75f, 0.75f, 0.25f, 0.5f, 0.5f});
  I32 tokens{3};
  for (const Ids& wanted : {Ids{1, 0, -1}, Ids{1, -1, -1}, Ids{-1, -1, -1}}) {
    top_p_step(probs, arrays.state, {}, {}, {.seed = 1}, tokens);
    EXPECT_EQ(tokens.values, wanted);
  }
  EXPECT_EQ(arrays.tokens.values, (Ids{1, 1, 0, -1, -1, -1}));
  EXPECT_EQ(arrays.lengths.values, (Ids{2, 0, 0}));
  EXPECT_EQ(arrays.finished.values, (Flags{Finished::kLength, Finished::kEnd, 0}));
  EXPECT_NEAR(arrays.cum_log_probs.values[0], 2 * std::log(0.75), 1e-5);

  arrays.state.reset(I32({1}, {0}));
  EXPECT_EQ(arrays.lengths.values, (Ids{0, 0, 0}));
  EXPECT_EQ(arrays.finished.values, (Flags{0, Finished::kEnd, 0}));
}

TEST(DecodeState, OneSeedForAllSlotsNeedsRequestCounts) {
  StateArrays arrays(1, 2);
  arrays.state.request_counts.reset();
  const F32 probs({1, 2}, {0.5f, 0.5f});
  EXPECT_REFUSED("state.request_counts",
                 top_p_step(probs, arrays.state, {}, {}, {.seed = 1}, I32{1}));
  top_p_step(probs, arrays.state, {}, {}, {.seed = I64({1}, {1})}, I32{1});
  EXPECT_EQ(arrays.lengths.values, (Ids{1}));
}

TEST(DecodeState, RecordsBySlot) {
  StateArrays arrays(3, 2);
  record_tokens(arrays.state, I32({3}, {5, 6, -1}), F32({3}, {-1, -2, -3}), I32({3}, {2, -1, 0}));
  EXPECT_EQ(arrays.tokens.values, (Ids{-1, -1, -1, -1, 5, -1}));
  EXPECT_EQ(arrays.cum_log_probs.values, (Reals{0, 0, -1}));
  EXPECT_EQ(arrays.finished.values, (Flags{Finished::kError, 0, 0}));
  EXPECT_ERROR(std::out_of_range, "slots[0] must be at most 2, got 3",
               arrays.state.reset(I32({1}, {3}), {.value_checks = ValueChecks::kOn}));
}

TEST(DecodeState, TopPDecaysToItsMinimumUntilTheResetToken) {
  StateArrays arrays(1, 1);
  arrays.state.configure({}, {.top_p = 0.5f, .decay = 0.5f, .top_p_min = 0.2f, .reset_token = 9});
  for (const auto& [token, top_p] : {std::pair{1, 0.25f}, {-1, 0.25f}, {1, 0.2f}, {9, 0.5f}}) {
    decay_top_p(arrays.state, I32({1}, {token}), {});
    EXPECT_EQ(arrays.top_p.values[0], top_p);
  }
}

}  // namespace
}  // namespace ngramops::test

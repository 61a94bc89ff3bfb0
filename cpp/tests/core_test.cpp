#include <cstdlib>
#include <set>

#include "arrays.h"
#include "core/checks/footprint.h"

namespace ngramops::test {
namespace {

TensorView strided(float* first, Sizes sizes, Sizes strides) {
  TensorView view(first, DType::kFloat32, sizes);
  std::ranges::copy(strides, view.strides.begin());
  return view;
}

bool views_overlap(const TensorView& a, const TensorView& b) {
  return detail::overlap(detail::footprint_of(a), detail::footprint_of(b));
}

std::set<const float*> cells_of(const TensorView& matrix) {
  std::set<const float*> cells;
  for (int64_t i = 0; i < matrix.size(); ++i) {
    const int64_t row = i / matrix.shape[1], column = i % matrix.shape[1];
    cells.insert(static_cast<float*>(matrix.data) + row * matrix.strides[0] +
                 column * matrix.strides[1]);
  }
  return cells;
}

TEST(Footprint, SpansFromTheLowestByteToTheHighest) {
  float cells[32];
  const detail::Footprint print = detail::footprint_of(strided(cells + 16, {3, 2}, {-8, 1}));
  EXPECT_EQ(print.begin, reinterpret_cast<uintptr_t>(cells));
  EXPECT_EQ(print.end, reinterpret_cast<uintptr_t>(cells + 18));
  EXPECT_EQ(print.run, 8u);
  EXPECT_EQ(print.pitch, 32u);
}

TEST(Footprint, TellsTheColumnsOfOneMatrixApart) {
  float cells[32];
  const TensorView left = strided(cells, {4, 3}, {8, 1});
  EXPECT_FALSE(views_overlap(left, strided(cells + 3, {4, 5}, {8, 1})));
  EXPECT_FALSE(views_overlap(strided(cells + 7, {4}, {8}), left));
  EXPECT_FALSE(views_overlap(left, strided(cells, {0, 3}, {8, 1})));
  EXPECT_TRUE(views_overlap(left, strided(cells + 2, {4, 5}, {8, 1})));
  EXPECT_TRUE(views_overlap(left, strided(cells + 7, {2}, {1})));
}

TEST(Footprint, NeverMissesASharedCell) {
  std::mt19937 random(1);
  float cells[256];
  const auto below = [&](int limit) { return static_cast<int64_t>(random() % limit); };
  const auto any_view = [&] {
    return strided(cells + 100 + below(24), {1 + below(4), 1 + below(4)},
                   {below(25) - 12, below(5) - 2});
  };
  for (int trial = 0; trial < 5000; ++trial) {
    const TensorView a = any_view(), b = any_view();
    const auto in_a = cells_of(a);
    const bool shared =
        std::ranges::any_of(cells_of(b), [&](auto cell) { return in_a.count(cell); });
    ASSERT_TRUE(!shared || views_overlap(a, b)) << trial;
    ASSERT_TRUE(std::ssize(in_a) == a.size() || detail::overlaps_itself(a)) << trial;
  }
  EXPECT_FALSE(detail::overlaps_itself(strided(cells, {4, 3}, {8, 1})));
}

TEST(Footprint, SameElementsIgnoresTheStrideOfASingleRow) {
  float cells[16];
  EXPECT_TRUE(
      detail::same_elements(strided(cells, {1, 4}, {4, 1}), strided(cells, {1, 4}, {9, 1})));
  EXPECT_FALSE(
      detail::same_elements(strided(cells, {2, 4}, {4, 1}), strided(cells, {2, 4}, {9, 1})));
}

TEST(Errors, NameTheOpTheArgumentAndBothValues) {
  const F32 logits{8, 4};
  I32 tokens{8}, too_few{6};
  const auto draw = [](const TensorView& from, const TensorView& to, float top_p = 1) {
    sample(from, {.top_p = top_p}, {}, to);
  };
  EXPECT_REFUSED("sample: out must have shape [batch=8], got [6]; batch was set by logits",
                 draw(logits, too_few));
  EXPECT_ERROR(DTypeError, "sample: logits must be float32, float16 or bfloat16, got int32",
               draw(I32{8, 4}, tokens));
  EXPECT_REFUSED("sample: top_p must be between 0 and 1, got 1.5", draw(logits, tokens, 1.5f));
  EXPECT_REFUSED("top_p must be between 0 and 1, got nan", draw(logits, tokens, kNaN));
  EXPECT_EQ(tokens.values, Ids(8, kPoison));
  EXPECT_EQ(too_few.values, Ids(6, kPoison));
}

TEST(Errors, RefuseLayoutsThatNoKernelTakes) {
  float cells[16] = {};
  const TensorView matrix = strided(cells, {2, 4}, {4, 1});
  const auto filter = [](const TensorView& from, const TensorView& to) {
    filter_logits(from, {}, to);
  };
  EXPECT_REFUSED("stride 1 in its last dimension, got 2",
                 filter(strided(cells, {2, 4}, {8, 2}), F32{2, 4}));
  EXPECT_REFUSED("must not overlap logits", filter(matrix, strided(cells + 1, {2, 4}, {4, 1})));
  EXPECT_REFUSED("must not share memory", filter(matrix, strided(cells + 8, {2, 4}, {0, 1})));
  EXPECT_REFUSED("null pointer", filter(strided(nullptr, {2, 4}, {4, 1}), matrix));
  const TensorView odd(reinterpret_cast<char*>(cells) + 1, DType::kFloat32, {2, 4});
  EXPECT_REFUSED("aligned to its 4-byte elements", filter(odd, F32{2, 4}));
  TensorView elsewhere = matrix;
  elsewhere.device = Device::cuda(1);
  EXPECT_REFUSED("out must be on cpu, as logits is, got cuda:1", filter(F32{2, 4}, elsewhere));
  EXPECT_REFUSED("at most 8 dimensions", strided(cells, {1, 1, 1, 1, 1, 1, 1, 1, 1}, {}));
}

TEST(Errors, ACpuOnlyBuildSaysHowToGetCuda) {
  if (built_with_cuda()) GTEST_SKIP() << "this build has CUDA";
  F32 x{1, 4};
  I32 out{1};
  x.device = out.device = Device::cuda();
  EXPECT_ERROR(std::runtime_error, "argmax: this ngramops was built without CUDA", argmax(x, out));
  EXPECT_ERROR(std::runtime_error, "NGRAMOPS_CUDA=ON", trie_of({{1}}).prepare(Device::cuda()));
  EXPECT_EQ(cuda_device_count(), 0);
}

TEST(Settings, TheSimdLevelIsAtMostTheOneAskedFor) {
  const std::vector<std::string> levels{"baseline", "avx2", "avx512"};
  const char* asked = std::getenv("NGRAMOPS_SIMD");
  EXPECT_TRUE(std::ranges::find(levels, simd_level()) <=
              std::ranges::find(levels, asked && *asked ? asked : "avx512"));
}

}  // namespace
}  // namespace ngramops::test

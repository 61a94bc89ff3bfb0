#include <cmath>

#include "arrays.h"

namespace ngramops::test {
namespace {

template <class Result>
auto cast_to(const Reals& values) {
  Result out{std::ssize(values)};
  cast(F32({std::ssize(values)}, values), out);
  return out.values;
}

TEST(Elementwise, AddAndMulAddReachEveryElement) {
  for (const int64_t size : kAwkwardSizes) {
    const F32 x = random_array<F32>({3, size}, 1000, 0.1),
              scale = random_array<F32>({size}, 9, 0.3);
    F32 sum{3, size}, fused{3, size};
    add(x, x, sum);
    mul_add(x, scale, x, fused);
    for (int64_t i = 0; i < 3 * size; ++i) {
      ASSERT_EQ(sum.values[i], 2 * x.values[i]) << i;
      ASSERT_EQ(fused.values[i], std::fma(x.values[i], scale.values[i % size], x.values[i])) << i;
    }
  }
  EXPECT_REFUSED("the size of scale must divide that of x, 4, got 3",
                 mul_add(F32{4}, F32{3}, F32{1}, F32{4}));
  EXPECT_REFUSED("not broadcast", mul_add(F32{2, 2}, F32{2, 1}, F32{1}, F32{2, 2}));
}

TEST(Elementwise, IntegersWrapInPlace) {
  I32 x({2}, {2147483647, -5});
  add(x, I32({2}, {1, 1}), x);
  EXPECT_EQ(x.values, (Ids{-2147483647 - 1, -4}));
}

TEST(Cast, RoundsToEvenAndSaturates) {
  using Bits = std::vector<uint16_t>;
  EXPECT_EQ(cast_to<F16Bits>({1, 2049, 2051, 1e9f, -kInf, 0x1p-24f}),
            (Bits{0x3c00, 0x6800, 0x6802, 0x7bff, 0xfc00, 1}));
  EXPECT_EQ(cast_to<BF16Bits>({257, 259, -0.0f}), (Bits{0x4380, 0x4382, 0x8000}));
  EXPECT_EQ(cast_to<E4M3Bits>({1, 17, -1000}), (std::vector<uint8_t>{0x38, 0x58, 0xfe}));
  EXPECT_EQ(cast_to<I8>({0.5f, 1.5f, -300, kInf, kNaN}), (std::vector<int8_t>{0, 2, -128, 127, 0}));
  EXPECT_EQ(cast_to<I32>({1.9f, -1.9f, 1e20f, kNaN}), (Ids{1, -1, 2147483647, 0}));
}

TEST(Cast, EveryFiniteFloat16SurvivesARoundTrip) {
  constexpr int64_t kFinite = 0x7c00;
  F16Bits halves{kFinite};
  std::iota(halves.values.begin(), halves.values.end(), uint16_t{0});
  F32 wide{kFinite};
  cast(halves, wide);
  for (int bits = 0; bits < kFinite; ++bits) {
    const int exponent = bits >> 10, fraction = bits & 1023;
    ASSERT_EQ(wide.values[bits],
              exponent ? std::ldexp(1024 + fraction, exponent - 25) : std::ldexp(fraction, -24));
  }
  EXPECT_EQ(cast_to<F16Bits>(wide.values), halves.values);
}

TEST(Quantize, ScalesAfterTheOptionalGelu) {
  const F32 x({4}, {-1, 0.0390625f, 1, 9});
  I8 out{4};
  quantize(x, 1.0f / 64, false, out);
  EXPECT_EQ(out.values, (std::vector<int8_t>{-64, 2, 64, 127}));
  quantize(x, 1.0f / 64, true, out);
  EXPECT_EQ(out.values, (std::vector<int8_t>{-10, 1, 54, 127}));
  EXPECT_REFUSED("quantize: scale must be positive and finite, got 0", quantize(x, 0, false, out));
}

TEST(Splits, CopyTheirColumns) {
  const I32 x({2, 4}, {0, 1, 2, 3, 4, 5, 6, 7});
  I32 even{2, 2}, odd{2, 2}, q{2, 2}, k{2, 1}, v{2, 1};
  split_mod(x, std::array<TensorView, 2>{even, odd});
  EXPECT_EQ(even.values, (Ids{0, 2, 4, 6}));
  EXPECT_EQ(odd.values, (Ids{1, 3, 5, 7}));
  split_qkv(x, 2, 1, q, k, v);
  EXPECT_EQ(q.values, (Ids{0, 1, 4, 5}));
  EXPECT_EQ(k.values, (Ids{2, 6}));
  EXPECT_EQ(v.values, (Ids{3, 7}));
  EXPECT_REFUSED("must not overlap", split_mod(x, std::array<TensorView, 2>{even, even}));
  EXPECT_REFUSED("must equal the last dimension of qkv, 4, got 6", split_qkv(x, 2, 2, q, k, v));
}

TEST(Argmax, FindsTheLastElementAndRefusesNaN) {
  for (const int64_t size : kAwkwardSizes) {
    F32 x({4, size}, Reals(4 * size, -kInf));
    x.values[size - 1] = -1e30f;
    x.values[2 * size - 1] = kNaN;
    std::fill_n(&x.values[2 * size], size, 1.0f);
    I32 out{4};
    argmax(x, out);
    EXPECT_EQ(out.values, (Ids{static_cast<int32_t>(size - 1), -1, 0, -1})) << size;
  }
}

TEST(TopK, EqualsAStableSort) {
  for (const int64_t size : kAwkwardSizes) {
    const F32 x = random_array<F32>({size}, 40);
    const Ids ranked = ranking(x.values);
    for (const int64_t k : {int64_t{1}, std::min<int64_t>(size, 50), size}) {
      F32 values{k};
      I32 indices{k};
      topk(x, k, TopKOrder::kValue, values, indices);
      EXPECT_EQ(indices.values, Ids(ranked.begin(), ranked.begin() + k)) << size << ", " << k;
      EXPECT_EQ(values.values.back(), x.values[ranked[k - 1]]);
    }
  }
}

TEST(TopK, ByPositionKeepsTheLaterOfATie) {
  const F32 x({5}, {9, 5, kNaN, 5, 1});
  F32 values{2};
  I32 indices{2};
  topk(x, 2, TopKOrder::kPosition, values, indices);
  EXPECT_EQ(indices.values, (Ids{3, 0}));
  EXPECT_EQ(values.values, (Reals{5, 9}));
  EXPECT_REFUSED("topk: k must be between 0 and the last dimension of x, 5, got 6",
                 topk(x, 6, TopKOrder::kValue, F32{6}, I32{6}));
}

}  // namespace
}  // namespace ngramops::test

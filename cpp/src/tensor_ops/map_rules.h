// The elementwise ops: each is a functor over one, two or three elements of one type.
#pragma once

#include "core/convert.h"
#include "core/views.h"

namespace ngramops::detail {

using ArithmeticTypes = TypeList<float, Float16, BFloat16, int8_t, int32_t, int64_t>;
using CastTypes =
    TypeList<float, Float16, BFloat16, Float8E4M3, Float8E5M2, int8_t, int32_t, int64_t>;

template <class From, class To, int Operands>
struct RuleOf {
  using In = From;
  using Out = To;
  static constexpr int kOperands = Operands;
};

template <class Word>
struct Copy : RuleOf<Word, Word, 1> {
  NGRAMOPS_HOST_DEVICE Word operator()(Word x) const { return x; }
};

template <class From, class To>
struct Cast : RuleOf<From, To, 1> {
  NGRAMOPS_HOST_DEVICE To operator()(From x) const { return convert<To>(x); }
};

template <class T>
struct Add : RuleOf<T, T, 2> {
  NGRAMOPS_HOST_DEVICE T operator()(T a, T b) const {
    if constexpr (std::is_integral_v<T>) {
      return static_cast<T>(static_cast<uint64_t>(a) + static_cast<uint64_t>(b));
    } else {
      return from_float<T>(to_float(a) + to_float(b));
    }
  }
};

template <class T>
struct MulAdd : RuleOf<T, T, 3> {
  NGRAMOPS_HOST_DEVICE T operator()(T x, T scale, T bias) const {
    if constexpr (std::is_integral_v<T>) {
      return static_cast<T>(static_cast<uint64_t>(x) * static_cast<uint64_t>(scale) +
                            static_cast<uint64_t>(bias));
    } else {
      return convert<T>(__builtin_fmaf(to_float(x), to_float(scale), to_float(bias)));
    }
  }
};

/// `x / (1 + 2^power)`, within 1e-6 of it, for a power up to 124.
NGRAMOPS_HOST_DEVICE float times_logistic(float x, float power) {
#if NGRAMOPS_PTX
  return x * cuda::approximate_reciprocal(1 + cuda::approximate_exp2(power));
#else
  // Adding 1.5 * 2^23 leaves the nearest whole power in the low bits; a series gives the rest.
  const float bounded = clamp_to(power, -64.0f, 124.0f), shifted = bounded + 0x1.8p23f;
  const float r = (bounded - (shifted - 0x1.8p23f)) * 0.693147181f;
  const float series =
      1 +
      r * (1 + r * (1 / 2.f + r * (1 / 6.f + r * (1 / 24.f + r * (1 / 120.f + r * (1 / 720.f))))));
  return x / (1 + series * bit_cast<float>((bit_cast<uint32_t>(shifted) + 127) << 23));
#endif
}

/// The tanh form, as `x * sigmoid(2 * sqrt(2 / pi) * (x + 0.044715 x^3))`.
NGRAMOPS_HOST_DEVICE float gelu(float x) {
  const float power = x * (-2.30220820f - 0.102943240f * (x * x));
  return power > 124 ? 0 : times_logistic(x, power);  // The two devices underflow differently.
}

template <class T, bool WithGelu>
struct Quantize : RuleOf<T, int8_t, 1> {
  float factor;

  NGRAMOPS_HOST_DEVICE int8_t operator()(T x) const {
    return convert<int8_t>((WithGelu ? gelu(to_float(x)) : to_float(x)) * factor);
  }
};

/// An array that repeats over the flat index.
struct Cycle {
  Rows elements{};          ///< One a row.
  uint64_t reciprocal = 0;  ///< floor((2^64 - 1) / size)

  NGRAMOPS_HOST_DEVICE int64_t size() const { return elements.rows; }
  NGRAMOPS_HOST_DEVICE bool contiguous() const {
    return elements.stride == 1 && elements.fold_count == 0;
  }

  NGRAMOPS_HOST_DEVICE int64_t place_of(uint64_t flat) const {
    const uint64_t rest = flat - high_product(flat, reciprocal) * size();
    return min_of<uint64_t>(rest, rest - size());
  }
};

inline Cycle cycle_of(const Rows& elements) {
  return {elements, elements.rows ? ~uint64_t{0} / elements.rows : 0};
}

enum class MapKind : uint8_t { kCopy, kCast, kAdd, kMulAdd, kQuantize, kQuantizeGelu };

/// `x`, `other` and `out` have the same rows and width.
struct MapArgs {
  MapKind kind;
  Rows x{}, other{}, out{};
  Cycle scale{}, bias{};
  float factor = 1;
};

/// Calls `body` with an unsigned integer as wide as the type.
template <class Body>
[[gnu::always_inline]] inline void with_word(DType dtype, const Body& body) {
  const int size = dtype_size(dtype);
  size == 1   ? body(uint8_t{})
  : size == 2 ? body(uint16_t{})
  : size == 4 ? body(uint32_t{})
              : body(uint64_t{});
}

/// Calls `body` with the functor that `args` names.
template <class Body>
[[gnu::always_inline]] inline void with_rule(const MapArgs& args, const Body& body) {
  const DType dtype = args.x.dtype;
  switch (args.kind) {
    case MapKind::kCopy:
      return with_word(dtype, [&]<class Word>(Word) { body(Copy<Word>{}); });
    case MapKind::kCast:
      return CastTypes::with(dtype, [&]<class From>(From) {
        CastTypes::with(args.out.dtype, [&]<class To>(To) {
          if constexpr (!std::is_same_v<From, To>) body(Cast<From, To>{});
        });
      });
    case MapKind::kAdd:
      return ArithmeticTypes::with(dtype, [&]<class T>(T) { body(Add<T>{}); });
    case MapKind::kMulAdd:
      return ArithmeticTypes::with(dtype, [&]<class T>(T) { body(MulAdd<T>{}); });
    case MapKind::kQuantize:
      return FloatTypes::with(dtype,
                              [&]<class T>(T) { body(Quantize<T, false>{{}, args.factor}); });
    case MapKind::kQuantizeGelu:
      return FloatTypes::with(dtype, [&]<class T>(T) { body(Quantize<T, true>{{}, args.factor}); });
  }
}

}  // namespace ngramops::detail

#include "tensor_ops/cpu_simd.h"

#include "core/cpu/streaming.h"
#include "core/cpu/vectors.h"
#include "selection/row_maximum.h"

namespace ngramops::detail {
namespace {

template <class Rule>
void map_run(const MapRun& run, float factor) {
  using In = const typename Rule::In;
  using Out = typename Rule::Out;
  Rule rule{};
  if constexpr (requires { rule.factor; }) rule.factor = factor;
  In* x = static_cast<In*>(run.x);
  [[maybe_unused]] In *second = static_cast<In*>(run.second), *third = static_cast<In*>(run.third);
  Out* out = static_cast<Out*>(run.out);
  const int64_t count = run.count, from = run.x_step, to = run.out_step;
  if constexpr (Rule::kOperands == 1) {
    if (from != 1 || to != 1) {
      for (int64_t i = 0; i < count; ++i) out[i * to] = rule(x[i * from]);
      return;
    }
  }
  if constexpr (std::is_same_v<Rule, Cast<typename Rule::In, Out>>) {
    convert_all(x, count, out);
  } else {
    // `out` is one of the inputs, or apart from them.
    NGRAMOPS_INDEPENDENT
    for (int64_t i = 0; i < count; ++i) {
      if constexpr (Rule::kOperands == 1) out[i] = rule(x[i]);
      if constexpr (Rule::kOperands == 2) out[i] = rule(x[i], second[i]);
      if constexpr (Rule::kOperands == 3) out[i] = rule(x[i], second[i], third[i]);
    }
  }
}

template <class T>
int64_t argmax_of(const BitsOf<T>* bits, int64_t width) {
  using Bits = BitsOf<T>;
  constexpr int64_t kBlock = 2048 / sizeof(T);
  const uint32_t none = key_of(negative_infinity<T>());
  uint32_t best = none;
  int64_t start = 0;
  for (int64_t first = 0; first < width; first += kBlock) {
    const int64_t count = min_of(kBlock, width - first);
    prefetch_ahead(bits + first, count * sizeof(T));
    const uint32_t key = best_key<T>(bits + first, count);
    if (key < best) best = key, start = first;
  }
  if (best == 0 || best == none) return -1;
  const auto wanted = bit_cast<Bits>(value_of_key<T>(best));
  const Bits relevant = static_cast<Bits>(wanted == 0 ? kSignBit<T> - 1 : ~0u);  // Either zero.
  const auto count = static_cast<Bits>(min_of(kBlock, width - start));
  Bits found = kBlock;
  for (Bits i = 0; i < count; ++i) {
    found = min_of<Bits>(found, (bits[start + i] & relevant) == wanted ? i : kBlock);
  }
  return start + found;
}

}  // namespace

template <SimdLevel Level>
MapLoop TensorKernels<Level>::map_loop(const MapArgs& args) {
  MapLoop loop = nullptr;
  with_rule(args, [&]<class Rule>(Rule) { loop = map_run<Rule>; });
  return loop;
}

template <SimdLevel Level>
void TensorKernels<Level>::deinterleave(const SplitArgs& args, int64_t begin, int64_t end) {
  with_word(args.in.dtype, [&]<class Word>(Word) {
    with_part_count(args.count, [&](auto parts) {
      for_each_run(args.parts[0].width, begin, end,
                   [&](int64_t row, int64_t column, int64_t count) {
                     // So that the input stays in cache.
                     count = min_of<int64_t>(count, 2048 / sizeof(Word));
                     for (int part = 0; part < parts; ++part) {
                       const Word* __restrict in = args.in.row<Word>(row) + column * parts + part;
                       Word* __restrict out = args.parts[part].row<Word>(row) + column;
                       for (int64_t i = 0; i < count; ++i) out[i] = in[i * parts];
                     }
                     return count;
                   });
    });
  });
}

template <SimdLevel Level>
void TensorKernels<Level>::argmax(const ArgmaxArgs& args, int64_t begin, int64_t end) {
  FloatTypes::with(args.in.dtype, [&]<class T>(T) {
    for (int64_t r = begin; r < end; ++r) {
      args.out.ids(r).set(0, argmax_of<T>(args.in.row<BitsOf<T>>(r), args.in.width));
    }
  });
}

template struct TensorKernels<kCompiledLevel>;

}  // namespace ngramops::detail

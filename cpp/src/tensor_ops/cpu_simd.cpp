#include "tensor_ops/cpu_simd.h"

#include "core/cpu/streaming.h"
#include "core/cpu/vectors.h"
#include "selection/row_maximum.h"

namespace ngramops::detail {
namespace {

/// Calls `body(row, column, count)` for runs that cover the flat range. It returns how many
/// elements it took, from 1 to `count`.
template <class Body>
[[gnu::always_inline]] inline void for_each_run(int64_t width, int64_t begin, int64_t end,
                                                const Body& body) {
  for (int64_t row = begin / width, column = begin % width; begin < end;) {
    const int64_t taken = body(row, column, min_of(width - column, end - begin));
    begin += taken;
    if ((column += taken) == width) column = 0, ++row;
  }
}

template <class Rule>
void map_runs(const MapArgs& args, const Rule rule, int64_t begin, int64_t end) {
  using In = const typename Rule::In;
  using Out = typename Rule::Out;
  if constexpr (Rule::kOperands == 1) {
    if (args.x.width == 1 && args.x.fold_count == 0 && args.out.fold_count == 0) {
      In* x = args.x.row<In>(0);
      Out* out = args.out.row<Out>(0);
      const int64_t from = args.x.stride, to = args.out.stride;
      for (int64_t i = begin; i < end; ++i) out[i * to] = rule(x[i * from]);
      return;
    }
  }
  const bool streams = is_streamed(args.x.rows * args.x.width * sizeof(In));
  // `out` is one of the inputs or apart from them, so no iteration depends on another.
  for_each_run(args.x.width, begin, end, [&](int64_t row, int64_t column, int64_t count) {
    In* x = args.x.row<In>(row) + column;
    Out* out = args.out.row<Out>(row) + column;
    if (streams) {
      count = min_of<int64_t>(count, kPrefetchBytes / sizeof(In));
      prefetch_ahead(x, count * sizeof(In));
      prefetch_ahead(out, count * sizeof(Out));
    }
    if constexpr (std::is_same_v<Rule, Cast<typename Rule::In, Out>>) {
      convert_all(x, count, out);
    } else if constexpr (Rule::kOperands == 1) {
#pragma GCC ivdep
      for (int64_t i = 0; i < count; ++i) out[i] = rule(x[i]);
    } else if constexpr (Rule::kOperands == 2) {
      In* other = args.other.row<In>(row) + column;
      if (streams) prefetch_ahead(other, count * sizeof(In));
#pragma GCC ivdep
      for (int64_t i = 0; i < count; ++i) out[i] = rule(x[i], other[i]);
    } else {
      const auto enter = [&](const Cycle& cycle) {
        const int64_t at = cycle.place_of(row * args.x.width + column);
        count = min_of(count, cycle.size() - at);
        return static_cast<In*>(cycle.elements.data) + at;
      };
      In *scale = enter(args.scale), *bias = enter(args.bias);
#pragma GCC ivdep
      for (int64_t i = 0; i < count; ++i) out[i] = rule(x[i], scale[i], bias[i]);
    }
    return count;
  });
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
void TensorKernels<Level>::map(const MapArgs& args, int64_t begin, int64_t end) {
  with_rule(args, [&](auto rule) { map_runs(args, rule, begin, end); });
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

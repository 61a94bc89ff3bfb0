#include <algorithm>
#include <cstring>
#include <vector>

#include "core/cpu/streaming.h"
#include "core/cpu/thread_pool.h"
#include "selection/cpu/row.h"
#include "tensor_ops/cpu_simd.h"

namespace ngramops::detail {
namespace {

constexpr double kNanosecondsPerElement = 0.2;
constexpr int64_t kShortestRun = 1024;

/// A contiguous copy of `count` of the elements, over and over, kept in `storage`.
void* unroll(const Rows& elements, int64_t count, std::vector<uint64_t>& storage) {
  storage.resize(ceil_div<int64_t>(count * dtype_size(elements.dtype), sizeof(uint64_t)));
  with_word(elements.dtype, [&]<class Word>(Word) {
    auto* copy = reinterpret_cast<Word*>(storage.data());
    for (int64_t i = 0; i < count; ++i) {
      copy[i] = i < elements.rows ? *elements.row<Word>(i) : copy[i - elements.rows];
    }
  });
  return storage.data();
}

/// The same cycle, contiguous and long enough to vectorise over.
Cycle lengthened(const Cycle& cycle, std::vector<uint64_t>& storage) {
  if (cycle.size() == 0 || (cycle.contiguous() && cycle.size() >= kShortestRun)) return cycle;
  const int64_t size = round_up(kShortestRun, cycle.size());
  return cycle_of({unroll(cycle.elements, size, storage), size, 1, 1, cycle.elements.dtype});
}

Rows with_unit_step(Rows rows, std::vector<uint64_t>& storage) {
  if (rows.step == 1) return rows;
  rows.data = unroll({rows.data, rows.width, 1, rows.step, rows.dtype}, rows.width, storage);
  rows.step = 1;
  return rows;
}

/// Elements [begin, end) by flat index. The cycles must be contiguous.
void map_range(const MapArgs& args, MapLoop loop, int64_t begin, int64_t end) {
  const int in_size = dtype_size(args.x.dtype), out_size = dtype_size(args.out.dtype);
  const auto address = [](const Rows& rows, int size, int64_t row, int64_t column) {
    return static_cast<char*>(rows.data) + (rows.offset(row) + column) * size;
  };
  const bool adds = args.kind == MapKind::kAdd, scales = args.kind == MapKind::kMulAdd;
  if (!adds && !scales && args.x.width == 1 && args.x.fold_count + args.out.fold_count == 0) {
    return loop(
        {address(args.x, in_size, begin, 0), nullptr, nullptr,
         address(args.out, out_size, begin, 0), end - begin, args.x.stride, args.out.stride},
        args.factor);
  }
  const bool streams = is_streamed(args.x.rows * args.x.width * in_size);
  for_each_run(args.x.width, begin, end, [&](int64_t row, int64_t column, int64_t count) {
    MapRun run{.x = address(args.x, in_size, row, column),
               .out = address(args.out, out_size, row, column),
               .count = count};
    const auto enter = [&](const Cycle& cycle) {
      const int64_t at = cycle.place_of(row * args.x.width + column);
      run.count = min_of(run.count, cycle.size() - at);
      return static_cast<char*>(cycle.elements.data) + at * in_size;
    };
    if (adds) run.second = address(args.other, in_size, row, column);
    if (scales) run.second = enter(args.scale), run.third = enter(args.bias);
    if (streams) {
      run.count = min_of(run.count, kPrefetchBytes / in_size);
      prefetch_ahead(run.x, run.count * in_size);
      prefetch_ahead(run.out, run.count * out_size);
      if (adds) prefetch_ahead(run.second, run.count * in_size);
    }
    loop(run, args.factor);
    return run.count;
  });
}

template <class T>
void topk_of_row(const TopKArgs& args, const T* in, int64_t r, CpuRow& row) {
  const std::span<SortKey> sort_keys =
      row.members(row.first_pass(in, {.top_k = args.k}).candidates);
  const auto end = sort_keys.begin() + args.k;
  std::ranges::nth_element(sort_keys, end);
  const SortKey compared = row.codec().sorted_bits(args.by_position);
  std::sort(sort_keys.begin(), end,
            [=](SortKey a, SortKey b) { return (a & compared) < (b & compared); });
  T* values = args.values.row<T>(r);
  const IdSpan indices = args.indices.ids(r);
  for (int32_t i = 0; i < args.k; ++i) {
    const uint32_t position = row.codec().position(sort_keys[i]);
    values[i * args.values.step] = in[position];
    indices.set(i * args.indices.step, position);
  }
}

void copy_streamed(const char* source, int64_t bytes, char* target) {
  for (int64_t at = 0; at < bytes; at += kPrefetchBytes) {
    const int64_t run = min_of(kPrefetchBytes, bytes - at);
    prefetch_ahead(source + at, run);
    prefetch_ahead(target + at, run);
    std::memcpy(target + at, source + at, run);
  }
}

}  // namespace

void run_cpu(const MapArgs& given) {
  MapArgs args = given;
  std::vector<uint64_t> scales, biases;
  args.scale = lengthened(args.scale, scales);
  args.bias = lengthened(args.bias, biases);
  const MapLoop loop =
      with_simd_level([&](auto level) { return TensorKernels<level>::map_loop(args); });
  parallel_for(args.x.rows * args.x.width, kNanosecondsPerElement,
               [&](int64_t begin, int64_t end) { map_range(args, loop, begin, end); });
}

void run_cpu(const SplitArgs& args) {
  const Rows& in = args.in;
  if (args.interleaved) {
    return parallel_for(in.rows * args.parts[0].width, args.count * kNanosecondsPerElement,
                        [&](int64_t begin, int64_t end) {
                          with_simd_level([&](auto level) {
                            TensorKernels<level>::deinterleave(args, begin, end);
                          });
                        });
  }
  const int size = dtype_size(in.dtype);
  const bool streams = is_streamed(in.rows * in.width * size);
  parallel_for(in.rows, in.width * kNanosecondsPerElement, [&](int64_t begin, int64_t end) {
    for (int64_t r = begin; r < end; ++r) {
      const char* source = static_cast<const char*>(in.data) + in.offset(r) * size;
      for (const Rows& part : std::span(args.parts, args.count)) {
        if (part.width == 0) continue;
        char* target = static_cast<char*>(part.data) + part.offset(r) * size;
        if (streams) {
          copy_streamed(source, part.width * size, target);
        } else {
          std::memcpy(target, source, part.width * size);
        }
        source += part.width * size;
      }
    }
  });
}

void run_cpu(const ArgmaxArgs& given) {
  std::vector<uint64_t> storage;
  const ArgmaxArgs args{with_unit_step(given.in, storage), given.out};
  parallel_for(
      args.in.rows, 20 + args.in.width * kNanosecondsPerElement, [&](int64_t begin, int64_t end) {
        with_simd_level([&](auto level) { TensorKernels<level>::argmax(args, begin, end); });
      });
}

void run_cpu(const TopKArgs& args) {
  std::vector<uint64_t> storage;
  const Rows in = with_unit_step(args.in, storage);
  const double nanoseconds = 200 + in.width * kNanosecondsPerElement + 50.0 * args.k;
  parallel_for(in.rows, nanoseconds, [&](int64_t begin, int64_t end) {
    CpuRow row(in.width, in.dtype, args.by_position);
    FloatTypes::with(in.dtype, [&]<class T>(T) {
      for (int64_t r = begin; r < end; ++r) topk_of_row(args, in.row<T>(r), r, row);
    });
  });
}

}  // namespace ngramops::detail

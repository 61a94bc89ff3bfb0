#include "sampling/cpu/sample.h"

#include <algorithm>

#include "core/cpu/thread_pool.h"
#include "sampling/args.h"
#include "sampling/cpu/estimate.h"
#include "sampling/sigmas.h"

namespace ngramops::detail {
namespace {

template <class T>
void write_kept(const CpuRow& row, const SampleResult& result, const T* in, T* out, int64_t width) {
  using Bits = BitsOf<T>;
  const auto* source = reinterpret_cast<const Bits*>(in);
  auto* target = reinterpret_cast<Bits*>(out);
  const auto banned = bit_cast<Bits>(negative_infinity<T>());
  if (!result.keeps_any) return std::fill(target, target + width, banned);
  const float* values = row.values();
  const float cut = result.value;
  const int64_t ties_end = std::min<int64_t>(row.codec().position(result.last_kept) + 1, width);
  const auto write = [&](int64_t begin, int64_t end, const auto& keeps) {
    for (int64_t i = begin; i < end; ++i) {
      const Bits bits = source[i];
      target[i] = keeps(values[i]) ? bits : banned;
    }
  };
  write(0, ties_end, [cut](float value) { return value >= cut; });
  write(ties_end, width, [cut](float value) { return value > cut; });
}

}  // namespace

int32_t count_within_sigmas(CpuRow& row, const void* scores, float sigmas) {
  row.first_pass(scores, {});
  return with_simd_level([&](auto level) {
    return SigmaKernels<level>::count_within(row.values(), row.width(), sigmas);
  });
}

SampleResult sample_row(CpuRow& row, const void* scores, const RowParams& params) {
  RowStats stats;
  if (params.is_top_p_only() && !params.probabilities) {
    RowEstimate estimate(row, scores, params);
    if (const auto result = estimate.draw()) return *result;
    stats = estimate.stats();
  } else {
    stats = row.first_pass(scores, params.first_pass_plan());
  }
  SamplingStateMachine machine(row, params, stats);
  if (machine.starts_by_weight() && params.is_top_p_only()) {
    const Binning binning = Binning::around(stats.best, params.factor, params.probabilities);
    return token_at(row, draw_top_p(row, params, binning).value());
  }
  SearchResult found{};
  if (!params.starts_with_top_k()) machine.advance(row, params, found);
  for (; machine.task() != SamplingStateMachine::Task::kNone; machine.advance(row, params, found)) {
    if (machine.task() == SamplingStateMachine::Task::kBuildHistogram) {
      row.build_histogram(machine.binning(), machine.histogram_range());
      continue;
    }
    found = row.locate(machine.binning(), machine.search());
    if (machine.is_drawing()) return machine.result(row, params, found.sort_key);
  }
  return machine.result(row, params, machine.last());
}

void run_cpu(const SampleArgs& args) {
  const Matrix& in = args.in;
  parallel_for(in.rows, 1000 + in.width / 2.0, [&](int64_t begin, int64_t end) {
    CpuRow row(in.width, in.dtype);
    FloatTypes::with(in.dtype, [&]<class T>(T) {
      for (int64_t b = begin; b < end; ++b) {
        const RowJob job = args.job(b);
        const RowParams params = args.limit_by_sigmas(b, job.params, [&](float sigmas) {
          return count_within_sigmas(row, in.row<T>(b), sigmas);
        });
        const SampleResult result =
            params.reads_row() ? sample_row(row, in.row<T>(b), params) : SampleResult{};
        args.finish(b, job, result);
        if (args.goal == Goal::kKeptSet) {
          write_kept(row, result, in.row<T>(b), args.out.kept_logits.row<T>(b), in.width);
        }
      }
    });
  });
}

}  // namespace ngramops::detail

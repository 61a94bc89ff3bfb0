#include <algorithm>

#include "core/thread_pool.h"
#include "sampling/args.h"
#include "sampling/cpu_estimate.h"

namespace ngramops::detail {
namespace {

Choice choose(CpuRow& row, const void* scores, const Request& request) {
  const bool estimates = may_draw_by_estimate(request);
  const Survey survey = row.survey(scores, request.survey_plan(), estimates);
  if (estimates) {
    if (const auto choice = draw_by_estimate(row, request, survey.best)) return *choice;
  }
  Chooser chooser(row, request, survey);
  Located found{};
  if (!request.starts_with_top_k()) chooser.advance(row, request, found);
  for (; chooser.task() != Chooser::Task::kNone; chooser.advance(row, request, found)) {
    if (chooser.task() == Chooser::Task::kWeigh) {
      row.weigh(chooser.scale(), chooser.to_weigh());
      continue;
    }
    found = row.locate(chooser.scale(), chooser.search());
    if (chooser.is_drawing()) return chooser.choice(row, request, found.rank);
  }
  return chooser.choice(row, request, chooser.last());
}

template <class T>
void write_kept(const CpuRow& row, const Choice& choice, const T* in, T* out, int64_t width) {
  using Bits = BitsOf<T>;
  const auto* source = reinterpret_cast<const Bits*>(in);
  auto* target = reinterpret_cast<Bits*>(out);
  const auto banned = bit_cast<Bits>(negative_infinity<T>());
  if (!choice.keeps_any) return std::fill(target, target + width, banned);
  const float* values = row.values();
  const float cut = choice.value;
  const int64_t ties_end = std::min<int64_t>(row.ranking().position(choice.last_kept) + 1, width);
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

void run_cpu(const SampleArgs& args) {
  const Matrix& in = args.in;
  parallel_for(in.rows, 1000 + in.width / 2.0, [&](int64_t begin, int64_t end) {
    CpuRow row(in.width, in.dtype);
    FloatTypes::with(in.dtype, [&]<class T>(T) {
      for (int64_t b = begin; b < end; ++b) {
        const RowJob job = args.job(b);
        const Request& request = job.request;
        const Choice choice = request.reads_row() ? choose(row, in.row<T>(b), request) : Choice{};
        args.finish(b, job, choice);
        if (args.goal == Goal::kKeptSet) {
          write_kept(row, choice, in.row<T>(b), args.kept.row<T>(b), in.width);
        }
      }
    });
  });
}

}  // namespace ngramops::detail

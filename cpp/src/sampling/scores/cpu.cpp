#include "sampling/scores/cpu.h"

#include "core/cpu/thread_pool.h"
#include "sampling/scores/args.h"
#include "sampling/scores/entropy.h"

namespace ngramops::detail {
namespace {

Binning binning_of(const Softmax& softmax) {
  return Binning::around(softmax.best, factor_at(softmax.temperature), false);
}

KeyRange above_negative_infinity(const CpuRow& row, float best) {
  return {row.codec().first_with(best), row.codec().last_above(-kInfinity)};
}

float entropy_of(CpuRow& row, const Softmax& softmax) {
  const Binning binning = binning_of(softmax);
  uint32_t multipliers[kBinsPerOctave];
  for (int i = 0; i < kBinsPerOctave; ++i) multipliers[i] = binning.multiplier(i);
  const EntropySum terms(binning, multipliers, softmax.best, row.total());
  const Weight target = EntropySum::head_target(row.total());
  const uint32_t last = row.find_bins(binning, target, target).a.bin;
  int64_t of_bins = 0, of_tokens = 0;
  for (uint32_t bin = binning.lowest_bin(); bin < terms.best_bin(); ++bin)
    of_bins += terms.of_bin(bin, row.mantissas(bin));
  const KeyRange head = row.codec().covering({binning.values(last, last).low, softmax.best});
  const auto coefficient = [&](uint32_t below) { return terms.coefficient(below, last); };
  for (const SortKey sort_key : row.members(head))
    of_tokens += terms.of_token(row.codec().value(sort_key), coefficient);
  return terms.entropy(EntropySum::sum_of(of_bins, of_tokens), softmax);
}

}  // namespace

Softmax weigh_row(CpuRow& row, const void* logits, float temperature) {
  Softmax softmax{row.first_pass(logits, {}).best, temperature, 1};
  if (!softmax.has_tokens()) return softmax;
  const Binning binning = binning_of(softmax);
  row.build_histogram(binning, above_negative_infinity(row, softmax.best));
  softmax.total_in_best = ratio_of(row.total(), binning.weight(softmax.best));
  return softmax;
}

void store_top_tokens(CpuRow& row, const Softmax& softmax, int count, const ScoreOutputs& out,
                      int64_t b, SortKey last) {
  if (count > 0) {
    const KeyRange range = above_negative_infinity(row, softmax.best).intersect({0, last});
    const Search search{row.candidates(count).intersect(range), static_cast<uint64_t>(count)};
    count = static_cast<int>(row.locate({}, search).inclusive_sum);
  }
  out.store_top<SerialTeam>(b, row, softmax, count);
}

void store_score(const CpuRow& row, const Softmax& softmax, int32_t token, const ScoreOutputs& out,
                 int64_t b, int64_t column) {
  if (token < 0) return out.store(b, column, kNaN, 0);
  out.store(b, column, softmax.log_prob(row.values()[token]), 1 + row.count_before(token));
}

void run_cpu(const ScoreArgs& args) {
  const Matrix& in = args.in;
  const double nanoseconds = 3000 + in.width * (1 + args.tokens.width / 16.0);
  parallel_for(in.rows, nanoseconds, [&](int64_t begin, int64_t end) {
    CpuRow row(in.width, in.dtype);
    for (int64_t b = begin; b < end; ++b) {
      const float temperature = args.temperature(b);
      const Softmax softmax =
          temperature != temperature ? Softmax{kNaN}
          : in.width == 0 ? Softmax{-kInfinity}
                          : weigh_row(row, in.row<char>(b * dtype_size(in.dtype)), temperature);
      if (!softmax.has_tokens()) {
        args.store_nothing<SerialTeam>(b, softmax.best);
        continue;
      }
      args.entropy.set(b, entropy_of(row, softmax));
      store_top_tokens(row, softmax, static_cast<int>(args.out.top_tokens.width), args.out, b);
      for (int64_t i = 0; i < args.tokens.width; ++i)
        store_score(row, softmax, args.token(b, i), args.out, b, i);
    }
  });
}

}  // namespace ngramops::detail

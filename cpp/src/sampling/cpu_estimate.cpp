#include "sampling/cpu_estimate.h"

#include <algorithm>

#include "sampling/rules.h"

namespace ngramops::detail {
namespace {

/// More than the estimate's own error, 2e-4, and twice that of a weight's chord, 7e-5.
constexpr double kRowError = 0x1p-11;
/// Here each token's weight is rounded on its own; in the histogram, each octave's.
constexpr double kRoundingError = 0x1p-24;

double share(Fraction fraction) { return static_cast<double>(fraction.units) * 0x1p-63; }

/// Of the first token whose running weight reaches the draw, with every error on one `side`: -1 or
/// 1. The true place lies between the two.
size_t place_drawn(std::span<const Weight> running, double last_weight, double total,
                   const Request& request, int side) {
  const auto reaching = [&](double target) -> size_t {
    return std::lower_bound(running.begin(), running.end(), target) - running.begin();
  };
  double kept = total * (1 + side * kRowError);
  if (request.cuts) {
    kept *= share(request.top_p);
    const size_t cut = reaching(kept);
    kept = cut < running.size() ? running[cut] : side > 0 ? kept + last_weight : kept;
  }
  return reaching(share(request.u) * kept * (1 + side * kRoundingError));
}

}  // namespace

std::optional<Choice> draw_by_estimate(CpuRow& row, const Request& request, float best) {
  const double in_best = row.estimated_weight();
  if (!(in_best > 0)) return {};
  const Scale scale = Scale::around(best, request.factor, false);
  const double total = in_best * static_cast<double>(scale.weight(best));
  Shortlist& list = row.shortlist();
  for (const int32_t few : {1, 16, kShortlist}) {
    // Tokens fall off quickly, so the first n hardly ever weigh the root of n times the best.
    const double drawn_in_best = share(request.u) * share(request.top_p) * in_best;
    if (drawn_in_best * drawn_in_best > few) continue;
    const size_t count = row.locate(scale, {row.candidates(few), uint64_t(few)}).through;
    weigh_shortlist(row, scale, static_cast<int>(count));
    const Weight own = scale.weight(row.ranking().value(list.ranks[count - 1]));
    const size_t place = place_drawn({list.running, count}, own, total, request, -1);
    if (place < count && place == place_drawn({list.running, count}, own, total, request, 1)) {
      const Rank rank = list.ranks[place];
      return Choice{row.id(row.ranking().position(rank)), row.ranking().value(rank)};
    }
  }
  return {};
}

}  // namespace ngramops::detail

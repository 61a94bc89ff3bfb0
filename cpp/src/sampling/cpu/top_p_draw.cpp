#include "sampling/cpu/top_p_draw.h"

#include "selection/bins.h"

namespace ngramops::detail {

std::optional<SortKey> draw_top_p(CpuRow& row, const RowParams& params, const Binning& binning,
                                  std::optional<WeightRange> total) {
  const KeyRange usable{row.candidates(0).first,
                        row.codec().last_above(params.first_pass_plan().floor())};
  row.build_histogram(binning, usable);
  const auto reach = [&](Weight target) {
    const BinHit hit = row.find_bin(binning, target);
    Search search = hit.search(target);
    search.range = make_bins(row.codec(), binning, usable).key_range(hit.bin, hit.bin);
    const SearchResult found = row.locate(binning, search);
    return SearchResult{found.sort_key, hit.inclusive_sum(found.inclusive_sum)};
  };
  const auto draw = [&](WeightRange kept) -> std::optional<SortKey> {
    const Weight last = params.u.target_in(kept.most);
    if (last > row.total()) return {};
    const SearchResult found = reach(params.u.target_in(kept.least));
    return found.inclusive_sum >= last ? std::optional(found.sort_key) : std::nullopt;
  };
  const WeightRange all = total.value_or(WeightRange{row.total(), row.total()});
  if (!params.cuts) return draw(all);
  const WeightRange cut{params.top_p.target_in(all.least), params.top_p.target_in(all.most)};
  const BinHit hit = row.find_bin(binning, std::min(cut.most, row.total()));
  if (cut.most > row.total()) return draw({cut.least, cut.most + hit.heaviest()});
  if (const auto drawn = draw({cut.least, hit.max_inclusive_sum(cut.most)})) return drawn;
  const Weight kept = reach(cut.least).inclusive_sum;
  return draw({kept, kept >= cut.most ? kept : reach(cut.most).inclusive_sum});
}

}  // namespace ngramops::detail

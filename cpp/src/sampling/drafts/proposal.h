// Rejection sampling (Leviathan, Kalman and Matias, 2023). A draft from q is accepted with
// probability min(1, p / q), and otherwise the token is drawn from max(p - q, 0).
#pragma once

#include "sampling/kept_tokens.h"
#include "sampling/random.h"

namespace ngramops::detail {

/// A draft, the distribution that it was drawn from, and the random numbers that judge it.
struct Proposal {
  /// The drafter may have used the same seed, and XTC uses substream 1.
  enum Substream : uint32_t { kDraw = 2, kCoin, kLowKey, kHighKey };

  int32_t token = -1;  ///< -1: there is none.
  Matrix probs{};      ///< One row.
  Fraction coin{};
  uint64_t key = 0;

  /// What an entry of that row counts as: itself if it is positive and finite, or else 0.
  NGRAMOPS_HOST_DEVICE static float weight_of(float entry) {
    return bit_cast<uint32_t>(entry) < kInfinityBits<float> ? entry : 0;
  }

  NGRAMOPS_HOST_DEVICE float weight(uint32_t of_token) const {
    const Floats row{.data = probs.data, .stride = 1, .dtype = probs.dtype, .is_array = true};
    return weight_of(row[of_token]);
  }
};

/// Calls `visit(value)` for this thread's share of a row, with several wide loads in flight.
template <class Values, class T, class Visit>
NGRAMOPS_TEAM void for_each_element(const T* row, int32_t width, const Visit& visit) {
  constexpr int kSize = Pack<T>::kSize, kAhead = 4;
  const int32_t head = min_of(-misalignment(row) & (kSize - 1), width);
  const int32_t packs = (width - head) / kSize;
  NGRAMOPS_NO_UNROLL
  for (int32_t first = Values::rank(); first < packs; first += kAhead * Values::size()) {
    const int32_t round = kAhead * Values::size(), later = first - Values::rank() + round;
    if (later < packs)
      Values::prefetch(row + head + kSize * later, 16 * min_of(round, packs - later));
    Pack<T> held[kAhead];
    NGRAMOPS_UNROLL
    for (int i = 0; i < kAhead; ++i) {
      const T* const at = row + head + kSize * min_of(first + i * Values::size(), packs - 1);
      __builtin_memcpy(&held[i], __builtin_assume_aligned(at, 16), 16);
    }
    NGRAMOPS_UNROLL
    for (int i = 0; i < kAhead; ++i) {
      if (first + i * Values::size() >= packs) break;
      NGRAMOPS_UNROLL
      for (int j = 0; j < kSize; ++j) visit(to_float(held[i].at[j]));
    }
  }
  for (int32_t i = Values::rank(); i < width - packs * kSize; i += Values::size())
    visit(to_float(row[i < head ? i : i + packs * kSize]));
}

/// The sum of a row of `draft_probs`, on a scale where its entries sum exactly as integers.
struct DraftTotal {
  /// The row has an entry that counts.
  template <class Values>
  NGRAMOPS_TEAM static DraftTotal of(const Matrix& row) {
    DraftTotal total;
    for (bool rescaled = false;; rescaled = true) {
      // Bits order as weights do, and a GPU takes their minimum or maximum in one instruction.
      uint32_t own_best = 0;
      uint64_t own = 0;
      FloatTypes::with(row.dtype, [&]<class T>(T) {
        for_each_element<Values>(
            row.row<const T>(0), static_cast<int32_t>(row.width), [&](float entry) {
              const float weight = Proposal::weight_of(entry);
              own_best = max_of(own_best, bit_cast<uint32_t>(weight));
              const auto units = bit_cast<uint32_t>(total.scaled(weight));
              own +=
                  static_cast<int64_t>(bit_cast<float>(min_of(units, bit_cast<uint32_t>(0x1p40f))));
            });
      });
      const SumAndKey all = Values::sum_and_least({own, key_of(bit_cast<float>(own_best))});
      const float best = value_of_key<float>(all.key);
      total.sum = all.sum;
      if (rescaled || (best >= 0x1p-18f && best <= 1)) return total;
      const int exponent = static_cast<int>(bit_cast<uint32_t>(best) >> 23) - 127;
      total.root = bit_cast<float>(static_cast<uint32_t>(127 + ((39 - exponent) >> 1)) << 23);
    }
  }

  NGRAMOPS_HOST_DEVICE float scaled(float weight) const { return weight * root * root; }

  uint64_t sum = 0;
  float root = 0x1p20f;  ///< Of the scale, which may be too large for a float.
};

/// Exponential races draw in proportion to any weights, with one minimum and no order of summing.
struct Race {
  uint64_t key;
  uint64_t winner = ~uint64_t{0};  ///< Its time, and then its token.
  float value = 0;

  NGRAMOPS_HOST_DEVICE void enter(uint32_t token, float weight, float logit) {
    uint64_t mixed = key + token * 0x9e3779b97f4a7c15;  // SplitMix64 (Steele, Lea and Flood, 2014).
    mixed = (mixed ^ mixed >> 30) * 0xbf58476d1ce4e5b9;
    mixed = (mixed ^ mixed >> 27) * 0x94d049bb133111eb;
    const auto bits = static_cast<int64_t>((mixed ^ mixed >> 31) >> 24);
    const double u = static_cast<double>(bits) * 0x1p-40 + 0x1p-41;
    const auto finish = [&](double wait) {
      return uint64_t{bit_cast<uint32_t>(static_cast<float>(wait) / weight)} << 32 | token;
    };
    if (finish(u) > winner) return;  // The wait is never less, so few need the logarithm.
    const uint64_t own = finish(max_of(-natural_log(1 - u), u));
    if (own < winner) winner = own, value = logit;
  }
};

/// The draft or another token. It gives none if a plain draw must decide.
///
/// Part of `q` bounds its sum from below, and a draft that passes against the bound would pass
/// against the sum. The entries of `p`'s likeliest tokens accept most drafts, with `q` left unread.
template <class Values>
NGRAMOPS_TEAM SampleResult judge(const KeptTokens<Values>& kept, const Proposal& proposal,
                                 bool needs_value) {
  constexpr int kHeadOctaves = 8;
  constexpr float kUnitsOfDraft = 0x1p20f, kMostUnits = 0x1p32f;
  const Binning& binning = kept.binning;
  const float q_of_draft = proposal.weight(proposal.token);
  SumAndKey own{0, key_of(-kInfinity)};  // The kept weight, and the draft.
  uint64_t own_head = 0;
  kept.for_each([&](float value, uint32_t token) {
    own.sum += binning.weight(value);
    if (token == static_cast<uint32_t>(proposal.token)) own.key = key_of(value);
    if (static_cast<int>(binning.bin_of(value).bin / kBinsPerOctave) + kHeadOctaves <= binning.top)
      return;
    const float units = proposal.weight(token) / q_of_draft * kUnitsOfDraft;
    own_head += static_cast<int64_t>(units < kMostUnits ? units : kMostUnits);
  });
  if (q_of_draft == 0) return {};
  const SumAndKey p = kept.values.sum_and_least(own);
  const SampleResult draft{proposal.token, value_of_key<float>(p.key)};
  const auto p_of_draft = static_cast<double>(binning.weight(draft.value));
  const double bar =
      static_cast<double>(proposal.coin.units) * 0x1p-63 * static_cast<double>(p.sum);
  const auto accepts = [&](float q, uint64_t total) {
    return (p_of_draft > 0) & (bar * q <= p_of_draft * static_cast<double>(total));
  };
  if (accepts(kUnitsOfDraft, kept.values.sum(own_head))) return draft;

  const DraftTotal q = DraftTotal::of<typename Values::WholeRow>(proposal.probs);
  if (accepts(q.scaled(q_of_draft), q.sum)) return draft;

  const double ratio = static_cast<double>(p.sum) / static_cast<double>(q.sum);
  Race race{proposal.key};
  kept.for_each([&](float value, uint32_t token) {
    const double surplus =
        static_cast<double>(binning.weight(value)) - q.scaled(proposal.weight(token)) * ratio;
    if (surplus >= 1) race.enter(token, static_cast<float>(surplus), value);
  });
  const uint64_t winner = kept.values.min(race.winner);
  const uint64_t key =
      needs_value ? kept.values.min(race.winner == winner ? key_of(race.value) : ~0u) : 0;
  return {static_cast<int32_t>(winner), value_of_key<float>(static_cast<uint32_t>(key))};
}

/// Whether `draw_with_proposal` starts with a pass for the kept set, and not with a plain one.
NGRAMOPS_HOST_DEVICE bool is_judged(const RowParams& params, bool has_proposal) {
  return has_proposal && !params.is_greedy();
}

/// As `row.pass(params)`, whose tokens have the same distribution. `Row` has that member, which
/// runs the sampling machine, and `kept_tokens(kept, params)`.
template <class Row>
NGRAMOPS_TEAM SampleResult draw_with_proposal(Row& row, const RowParams& params,
                                              const Proposal& proposal) {
  SampleResult chosen;
  if (is_judged(params, proposal.token >= 0)) {
    const SampleResult kept = row.pass(params.for_kept_set());
    if (!kept.keeps_any) return kept;
    chosen = judge(row.kept_tokens(kept, params), proposal, params.goal != Goal::kToken);
    if (chosen.token >= 0 && params.goal == Goal::kToken) return chosen;
  }
  SampleResult drawn = row.pass(params);
  if (chosen.token >= 0) drawn.token = chosen.token, drawn.value = chosen.value;
  return drawn;
}

}  // namespace ngramops::detail

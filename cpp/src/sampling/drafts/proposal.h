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
};

/// Calls `visit(value)` for this thread's share of a row, with several wide loads in flight.
template <class Values, class T, class Visit>
NGRAMOPS_TEAM void for_each_element(const T* row, int32_t width, const Visit& visit) {
  constexpr int kSize = Pack<T>::kSize, kAhead = kSize > 4 ? 4 : 8;
  const int32_t head = min_of(-misalignment(row) & (kSize - 1), width);
  const int32_t packs = (width - head) / kSize;
  NGRAMOPS_NO_UNROLL
  for (int32_t first = Values::rank(); first < packs; first += kAhead * Values::size()) {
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

/// A row of `draft_probs`, on a scale where its entries sum exactly as integers.
struct DraftWeights {
  template <class Values>
  NGRAMOPS_TEAM DraftWeights(const Values&, const Matrix& row)
      : probs{.data = row.data, .stride = 1, .dtype = row.dtype, .is_array = true} {
    for (bool rescaled = false;; rescaled = true) {
      float own_best = -kInfinity;
      total = 0;
      FloatTypes::with(row.dtype, [&]<class T>(T) {
        for_each_element<Values>(
            row.row<const T>(0), static_cast<int32_t>(row.width), [&](float given) {
              own_best = ((given > own_best) | (given != given)) ? given : own_best;
              total += static_cast<int64_t>(given > 0 ? min_of(given * scale, 0x1p40f) : 0);
            });
      });
      const SumAndKey all = Values::sum_and_least({total, key_or_nan(own_best)});
      const float best = value_of_key<float>(all.key);
      total = best < kInfinity ? all.sum : 0;
      if (rescaled || !(best < kInfinity) || best <= 0 || (best >= 0x1p-18f && best <= 1)) return;
      const int exponent = static_cast<int>(bit_cast<uint32_t>(best) >> 23) - 127;
      scale = bit_cast<float>(static_cast<uint32_t>(127 + min_of(39 - exponent, 126)) << 23);
    }
  }

  NGRAMOPS_HOST_DEVICE float operator[](uint32_t token) const {
    return max_of(probs[token], 0.0f) * scale;
  }

  Floats probs;
  float scale = 0x1p40f;
  uint64_t total;  ///< 0 if the row has nothing positive, or something that is not finite.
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
template <class Values>
NGRAMOPS_TEAM SampleResult judge(const KeptTokens<Values>& kept, const Proposal& proposal,
                                 bool needs_value) {
  const DraftWeights q(kept.values, proposal.probs);
  if (q.total == 0 || !(q[proposal.token] > 0)) return {};
  SumAndKey own{0, key_of(-kInfinity)};  // The kept weight, and the draft.
  kept.for_each([&](float value, uint32_t token) {
    own.sum += kept.binning.weight(value);
    if (token == static_cast<uint32_t>(proposal.token)) own.key = key_of(value);
  });
  const SumAndKey all = Values::sum_and_least(own);
  const double ratio = static_cast<double>(all.sum) / static_cast<double>(q.total);
  const float draft_value = value_of_key<float>(all.key);
  const double coin = static_cast<double>(proposal.coin.units) * 0x1p-63;
  if (coin * q[proposal.token] * ratio <= static_cast<double>(kept.binning.weight(draft_value)))
    return {proposal.token, draft_value};

  Race race{proposal.key};
  kept.for_each([&](float value, uint32_t token) {
    const double surplus = static_cast<double>(kept.binning.weight(value)) - q[token] * ratio;
    if (surplus >= 1) race.enter(token, static_cast<float>(surplus), value);
  });
  const uint64_t winner = Values::min(race.winner);
  const uint64_t key =
      needs_value ? Values::min(race.winner == winner ? key_of(race.value) : ~0u) : 0;
  return {static_cast<int32_t>(winner), value_of_key<float>(static_cast<uint32_t>(key))};
}

/// As `row.pass(params)`, whose tokens have the same distribution. `Row` has that member, which
/// runs the sampling machine, and `judge(kept, params, proposal)`.
template <class Row>
NGRAMOPS_TEAM SampleResult draw_with_proposal(Row& row, const RowParams& params,
                                              const Proposal& proposal) {
  SampleResult chosen;
  if (proposal.token >= 0 && !params.is_greedy()) {
    const SampleResult kept = row.pass(params.for_kept_set());
    if (!kept.keeps_any) return kept;
    chosen = row.judge(kept, params, proposal);
    if (chosen.token >= 0 && params.goal == Goal::kToken) return chosen;
  }
  SampleResult drawn = row.pass(params);
  if (chosen.token >= 0) drawn.token = chosen.token, drawn.value = chosen.value;
  return drawn;
}

}  // namespace ngramops::detail

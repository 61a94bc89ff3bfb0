// Where the scores of a row's tokens go.
#pragma once

#include "core/views.h"
#include "ngramops/sampling.h"
#include "sampling/softmax.h"
#include "selection/search.h"

namespace ngramops::detail {

static_assert(kMaxTopTokens <= kMaxSortedTopK);

struct ScoreOutputs {
  Matrix log_probs, ranks, top_tokens, top_log_probs;

  NGRAMOPS_HOST_DEVICE void store(int64_t b, int64_t column, float log_prob, int64_t rank) const {
    log_probs.row<float>(b)[column] = from_float<float>(log_prob);
    ranks.ids(b).set(column, rank);
  }

  NGRAMOPS_HOST_DEVICE void store_listed(int64_t b, int place, int32_t token,
                                         float log_prob) const {
    top_tokens.ids(b).set(place, token), top_log_probs.row<float>(b)[place] = log_prob;
  }

  /// The first `count` of the row's sorted keys, and then padding.
  template <class Team, class Row>
  NGRAMOPS_TEAM void store_top(int64_t b, Row& row, const Softmax& softmax, int count) const {
    for (int i = Team::rank(); i < count; i += Team::size()) {
      const SortKey sort_key = row.sorted_top_k().sort_keys[i];
      store_listed(b, i, row.id(row.codec().position(sort_key)),
                   softmax.log_prob(row.codec().value(sort_key)));
    }
    pad_top<Team>(b, count, -kInfinity);
  }

  /// For a distribution of one token, which is listed unless `top` is 0.
  template <class Team>
  NGRAMOPS_TEAM void store_certain(int64_t b, int32_t token, int top) const {
    if (Team::rank() == 0) store(b, 0, 0, 1);
    if (Team::rank() == 0 && top > 0) store_listed(b, 0, token, 0);
    pad_top<Team>(b, top > 0, -kInfinity);
  }

  /// For a row that is not scored, and whose maximum is NaN or -inf.
  template <class Team>
  NGRAMOPS_TEAM void store_nothing(int64_t b, float best = kNaN) const {
    for (int64_t i = Team::rank(); i < ranks.width; i += Team::size()) store(b, i, kNaN, 0);
    pad_top<Team>(b, 0, best);
  }

  template <class Team>
  NGRAMOPS_TEAM void pad_top(int64_t b, int from, float log_prob) const {
    for (int i = from + Team::rank(); i < top_tokens.width; i += Team::size())
      store_listed(b, i, -1, from_float<float>(log_prob));
  }
};

}  // namespace ngramops::detail

// A batch of drafts with their rows of logits, and the path that verification takes through them.
//
// Node 0 follows a request's last token, and node `i + 1` follows its draft `i`. Only the rows on
// the path have any effect.
#pragma once

#include "sampling/drafts/proposal.h"

namespace ngramops::detail {

struct DraftView {
  Matrix drafts{}, parents{};  ///< Chains have no parents.
  /// Of these two, `stride` leads from one of a request's rows to its next.
  Matrix logits{}, probs{};
  int64_t logits_request_stride = 0, probs_request_stride = 0;
  Ints first_rows{};  ///< If the logits are not flat, what they would be without padding removed.
  bool is_flat = false, has_probs = false;
  Ints counts{};
  Matrix nodes{};

  NGRAMOPS_HOST_DEVICE int32_t size() const { return static_cast<int32_t>(drafts.width); }
  NGRAMOPS_HOST_DEVICE bool is_padding(int64_t b) const { return first_rows[b] < 0; }

  /// Of the node's row, among the request's.
  NGRAMOPS_HOST_DEVICE int32_t place(int64_t b, int32_t node) const {
    if (!is_flat) return node;
    int32_t before = 0;
    for (int32_t i = 0; i < node; ++i) before += drafts.ids(b)[i] >= 0;
    return before;
  }

  NGRAMOPS_HOST_DEVICE const void* logits_of(int64_t b, int32_t node) const {
    const int64_t first = is_flat ? first_rows[b] * logits.stride : b * logits_request_stride;
    return offset_by(logits, first + place(b, node) * logits.stride);
  }

  NGRAMOPS_HOST_DEVICE void* probs_of(int64_t b, int32_t node) const {
    return offset_by(probs, b * probs_request_stride + node * probs.stride);
  }

  /// Any member of the team may find the fault.
  template <class Team>
  NGRAMOPS_TEAM void validate(int64_t b, Fault& fault) const {
    for (int32_t i = Team::rank(); i < size(); i += Team::size()) {
      const int64_t draft = drafts.ids(b)[i];
      fault.require_index("drafts", b, draft, INT64_MIN, logits.width - 1);
      if (parents.data && draft >= 0) fault.require_index("parents", b, parents.ids(b)[i], 0, i);
    }
    if (is_flat && Team::rank() == 0)
      fault.require_index("first_rows", b, first_rows[b], 0, logits.rows - 1 - place(b, size()));
  }

  NGRAMOPS_HOST_DEVICE bool has_draft(int64_t b, int32_t node) const {
    return node < size() && drafts.ids(b)[node] >= 0;
  }
  NGRAMOPS_HOST_DEVICE bool has_proposal(int64_t b, int32_t node) const {
    return has_probs && has_draft(b, node);
  }

  /// Sets a node's draw, and returns its proposal. `random(substream)` gives 32 bits.
  template <class Random>
  NGRAMOPS_HOST_DEVICE Proposal prepare(int64_t b, int32_t node, RowParams& params,
                                        const Random& random) const {
    params.u = fraction_of_word(random(has_probs ? uint32_t{Proposal::kDraw} : 0u));
    if (!has_proposal(b, node)) return {};
    Matrix row = probs;
    row.data = probs_of(b, node);
    return {drafts.ids(b).token(node), row, fraction_of_word(random(Proposal::kCoin)),
            uint64_t{random(Proposal::kHighKey)} << 32 | random(Proposal::kLowKey)};
  }

  /// The node's first child that has this token, or -1.
  template <class Team>
  NGRAMOPS_TEAM int32_t child(int64_t b, int32_t node, int32_t token) const {
    if (node == size()) return -1;
    if (!parents.data) return ((drafts.ids(b)[node] == token) & (token >= 0)) ? node + 1 : -1;
    if (token < 0) return -1;
    int32_t i = node + Team::rank();
    while (i < size() && (drafts.ids(b)[i] != token || parents.ids(b)[i] != node))
      i += Team::size();
    return static_cast<int32_t>(Team::min(i < size() ? i + 1 : ~uint64_t{0}));
  }

  /// How many tokens a path has when it reaches the node; -1 if padding is in its way. The request
  /// has no fault.
  NGRAMOPS_HOST_DEVICE int32_t depth_of(int64_t b, int32_t node) const {
    if (!parents.data) return node == 0 || drafts.ids(b)[node - 1] >= 0 ? node : -1;
    int32_t depth = 0;
    for (; node > 0; node = parents.ids(b).token(node - 1), ++depth) {
      if (drafts.ids(b)[node - 1] < 0) return -1;
    }
    return depth;
  }

  /// Ends a path that gave that many tokens, whose nodes are stored.
  template <class Team>
  NGRAMOPS_TEAM void end_path(int64_t b, int32_t count) const {
    if (Team::rank() == 0) counts.set(b, count);
    for (int32_t i = count + Team::rank(); i <= size(); i += Team::size()) nodes.ids(b).set(i, -1);
  }

 private:
  NGRAMOPS_HOST_DEVICE static void* offset_by(const Matrix& floats, int64_t elements) {
    return static_cast<char*>(floats.data) + elements * (floats.dtype == DType::kFloat32 ? 4 : 2);
  }
};

}  // namespace ngramops::detail

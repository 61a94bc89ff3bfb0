// The checked arguments of `verify_draft`.
#pragma once

#include "ngramops/drafts.h"
#include "sampling/args.h"
#include "sampling/drafts/view.h"

namespace ngramops::detail {

class Checker;

/// Checks the arrays, which set the batch. Only the first `vocab` columns are read, if it is given.
DraftView check_drafts(Checker& check, const Drafts& given, const TensorView& counts,
                       const TensorView& nodes, std::optional<int64_t> vocab = {});

/// It is also the rule for `check_values`.
struct VerifyArgs {
  SampleArgs sampling;  ///< For its filters, its randomness and its log.
  DraftView drafts;
  Matrix tokens;

  template <class Team>
  NGRAMOPS_TEAM Fault fault(int64_t b, bool checks_filters = true) const {
    Fault found;
    if (drafts.is_padding(b)) return found;
    drafts.validate<Team>(b, found);
    if (checks_filters) sampling.filters.validate(b, found);
    return found;
  }

  NGRAMOPS_HOST_DEVICE RowParams params_of(int64_t b) const {
    RowJob job;
    sampling.load_params(b, job);
    return job.params;
  }

  /// Sets the draw of the node at that depth, and returns its proposal.
  NGRAMOPS_HOST_DEVICE Proposal prepare(int64_t b, int32_t node, int32_t depth,
                                        RowParams& params) const {
    const RandomView& random = sampling.random;
    const uint64_t seed = random.seeds[b],
                   offset = static_cast<uint64_t>(random.offsets[b]) + depth;
    const auto row = static_cast<uint32_t>(random.seeds.is_array() ? 0 : b);
    return drafts.prepare(b, node, params, [&](uint32_t substream) {
      return philox(seed, offset, row, random.substream + substream);
    });
  }

  /// `Row` is as for `draw_with_proposal`, and has `count_within(sigmas)`.
  template <class Row>
  NGRAMOPS_TEAM int32_t draw(int64_t b, Row& row, const RowParams& given,
                             const Proposal& proposal) const {
    const RowParams params =
        sampling.limit_by_sigmas(b, given, [&](float sigmas) { return row.count_within(sigmas); });
    return params.reads_row() ? draw_with_proposal(row, params, proposal).token : -1;
  }

  NGRAMOPS_HOST_DEVICE void store(int64_t b, int32_t depth, int32_t node, int32_t token) const {
    tokens.ids(b).set(depth, token), drafts.nodes.ids(b).set(depth, node);
  }

  template <class Team>
  NGRAMOPS_TEAM void end_path(int64_t b, int32_t count) const {
    drafts.end_path<Team>(b, count);
    for (int32_t i = count + Team::rank(); i < tokens.width; i += Team::size())
      tokens.ids(b).set(i, -1);
  }
};

void run_cpu(const VerifyArgs& args);
void run_cuda(const VerifyArgs& args, cuda::Stream stream);

}  // namespace ngramops::detail

// The checked arguments of `Sampler.verify`, which is a step for each row on a request's path.
#pragma once

#include "sampling/drafts/view.h"
#include "serving/step.h"

namespace ngramops::detail {

/// The step's outputs have `n + 1` rows for each request, and its `finished` is no array. It is
/// also the rule for `check_values`.
struct SamplerVerifyArgs : SamplerStepArgs {
  DraftView drafts;
  Ints finished_by_request;

  template <class Team>
  NGRAMOPS_TEAM Fault fault(int64_t b) const {
    Fault found;
    slots.validate<Team>(b, found);
    if (slots[b] < 0 || drafts.is_padding(b)) return found;
    drafts.validate<Team>(b, found);
    if (Team::rank() == 0 && bitmask.rows[b] >= 0) {
      const int64_t most = bitmask.masks.rows - 1 - drafts.place(b, drafts.size());
      found.require_index("bitmask_rows", b, bitmask.rows[b], 0, most);
    }
    return found;
  }

  NGRAMOPS_HOST_DEVICE int64_t output_row(int64_t b, int32_t depth) const {
    return b * (drafts.size() + 1) + depth;
  }

  NGRAMOPS_HOST_DEVICE int64_t mask_row(int64_t b, int32_t node) const {
    const int64_t first = bitmask.rows[b];
    return first < 0 ? -1 : first + drafts.place(b, node);
  }

  /// Sets the parameters of the node, whose request is in that state, and returns its proposal.
  NGRAMOPS_HOST_DEVICE Proposal prepare(int64_t b, int32_t node, const SlotRecord& record,
                                        RowParams& params) const {
    return drafts.prepare(b, node, params = params_of(record), [&](uint32_t substream) {
      return philox(record.request.seed, record.progress.length, 0, substream);
    });
  }

  /// Pads the results after that many tokens, as steps would that do not read their rows.
  template <class Team>
  NGRAMOPS_TEAM void end_path(int64_t b, int32_t count, uint8_t flags,
                              const TextProgress& text) const {
    drafts.end_path<Team>(b, count);
    if (Team::rank() == 0) finished_by_request.set(b, flags);
    using Core = typename Team::Core;  // Each warp of a block takes a row.
    NGRAMOPS_NO_UNROLL
    for (int32_t depth = count + Team::rank() / Core::size(); depth <= drafts.size();
         depth += Team::size() / Core::size())
      store_idle<Core>(output_row(b, depth), flags, text);
  }
};

void run_cpu(const SamplerVerifyArgs& args);
void run_cuda(const SamplerVerifyArgs& args, cuda::Stream stream);

}  // namespace ngramops::detail

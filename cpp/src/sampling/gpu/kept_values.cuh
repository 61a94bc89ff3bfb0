// Passes over the tokens that a row keeps; selection/cpu/row_values.h describes the members.
#pragma once

#include "selection/gpu/cluster_row.cuh"
#include "selection/gpu/stream/row_values.cuh"

namespace ngramops::detail {

/// After TopKFastPath every block has a list of them, and needs neither the row nor the others.
template <class Source>
struct KeptValues {
  using WholeRow = ClusterValues<Source, true>;

  uint32_t sorted;  ///< SampleResult's.

  template <class Visit>
  __device__ void for_each(float least, const Visit& visit) const {
    using Row = ClusterRow<Source>;
    if (sorted == 0) return WholeRow::for_each(least, visit);
    if (threadIdx.x < sorted) {
      const SortKey sort_key = Row::sorted_top_k().sort_keys[threadIdx.x];
      visit(Row::codec().value(sort_key), Row::id(Row::codec().position(sort_key)));
    }
    cuda::warp_sync();
  }

  __device__ uint64_t min(uint64_t own) const {
    return sorted == 0 ? WholeRow::min(own) : cuda::BlockTeam::min(own);
  }

  __device__ uint64_t sum(uint64_t own) const {
    if (sorted == 0) return WholeRow::sum(own);
    uint64_t total;
    cuda::BlockTeam::exclusive_sum(own, total);
    return total;
  }

  __device__ SumAndKey sum_and_least(SumAndKey own) const {
    if (sorted == 0) return WholeRow::sum_and_least(own);
    return {sum(own.sum), static_cast<uint32_t>(min(own.key))};
  }
};

}  // namespace ngramops::detail

// The checked arguments of this family's two kernels.
#pragma once

#include "core/gpu/runtime.h"
#include "embedding/gather_rules.h"
#include "embedding/request_rules.h"

namespace ngramops::detail {

/// An `add` hash given as SGLang's arrays, which the back end turns into columns.
struct HashArrays {
  const int32_t* weights = nullptr;  ///< `[columns, order]`
  const int32_t* moduli = nullptr;
  const int32_t* offsets = nullptr;
  int32_t columns_per_order = 0;  ///< 0: the hash is a prepared one.
  int32_t eos_token = -1;

  NGRAMOPS_HOST_DEVICE HashColumn column(int c) const {
    return HashColumn::of(moduli[c], offsets[c]);
  }

  /// Entry `i` of `HashView::factors`.
  NGRAMOPS_HOST_DEVICE FactorGroup factors(const HashView& hash, int i) const {
    const int c = i / hash.groups(), first = i % hash.groups() * kGroup;
    FactorGroup group{};
    NGRAMOPS_UNROLL
    for (int j = 0; j < kGroup; ++j) {
      if (first + j < c / columns_per_order + 2)
        group.at[j] = weights[c * hash.order + first + j] & 0x7fffffff;
    }
    return group;
  }

  NGRAMOPS_HOST_DEVICE uint32_t stop() const { return 2u * eos_token + 1; }
};

/// Walks the tokens, storing them if asked, and writes their ids or their rows. With no columns it
/// only stores.
struct NgramArgs {
  RequestView requests;
  HashView hash{};
  HashArrays hash_arrays{};
  Rows out{};
  bool gathers = false;
  TableView table{};
  FaultLog log{};
};

struct EmbeddingArgs {
  Lookups lookups;
  TableView table;
  Rows out;
  FaultLog log;
};

void run_cpu(const NgramArgs& args);
void run_cpu(const EmbeddingArgs& args);
void run_cuda(const NgramArgs& args, cuda::Stream stream);
void run_cuda(const EmbeddingArgs& args, cuda::Stream stream);

}  // namespace ngramops::detail

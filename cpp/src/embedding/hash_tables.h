// The private side of NgramHash.
#pragma once

#include "core/checks/checker.h"
#include "core/device_copies.h"
#include "embedding/hash_rules.h"
#include "ngramops/embedding.h"

namespace ngramops::detail {

struct HashTables {
  explicit HashTables(NgramHash::Parameters given);

  /// The hash as the device of a call reads it.
  static HashView view(const NgramHash& hash, Checker& check);

  /// Points `view` into a copy of the tables at `base`, and returns how long that copy is.
  int64_t lay_out(const std::byte* base, HashView& view) const;

  NgramHash::Parameters parameters;
  int64_t num_rows = 0;
  HashView sizes;
  DeviceCopies copies;
};

}  // namespace ngramops::detail

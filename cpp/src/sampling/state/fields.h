// Which arrays of a DecodeState each op writes. The others may be read-only, or alias an argument.
#pragma once

#include <cstdint>

namespace ngramops::detail {

/// A set of fields, with a bit for each in the order in which DecodeState declares them.
struct StateFields {
  static constexpr uint32_t kTokens = 1, kLogProbs = 1 << 1, kLengths = 1 << 3,
                            kCumLogProbs = 1 << 5, kTopP = 1 << 8, kFinished = 1 << 13,
                            kRequestCounts = 1 << 14, kAll = (1 << 15) - 1;

  static constexpr uint32_t kOfRecord = kTokens | kLogProbs | kLengths | kCumLogProbs | kFinished;
  static constexpr uint32_t kOfStep = kOfRecord | kTopP;
  static constexpr uint32_t kOfReset = kOfStep | kRequestCounts;
  static constexpr uint32_t kOfConfigure = kAll & ~kOfRecord & ~kRequestCounts;

  uint32_t bits;

  /// Whether the next field is in the set.
  bool take() {
    const bool has = bits & 1;
    bits >>= 1;
    return has;
  }
};

}  // namespace ngramops::detail

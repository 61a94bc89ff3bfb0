// A team is a group of threads that share one task and some scratch memory. Code written against
// this interface runs as it stands on one CPU thread, or on a CUDA block (gpu/block_team.cuh).
#pragma once

#include <cstring>

#include "core/portable.h"

namespace ngramops::detail {

struct SerialTeam {
  /// How many independent loads a thread should issue before it uses the first.
  static constexpr int kLoadsAhead = 1;
  /// Its first members, as a team that is quicker at serial work.
  using Core = SerialTeam;

  static constexpr int size() { return 1; }
  static constexpr int rank() { return 0; }
  static void sync() {}

  /// Over all members, which must all call it.
  static uint64_t min(uint64_t value) { return value; }
  static bool any(bool flag) { return flag; }
  static uint32_t sum(uint32_t value) { return value; }
  /// The sum over lower ranks. Sets `total` to the sum over all.
  static uint64_t exclusive_sum(uint64_t value, uint64_t& total) {
    total = value;
    return 0;
  }
  static void copy(void* target, const void* source, int64_t bytes) {
    std::memcpy(target, source, bytes);
  }

  static void zero(uint32_t* words, int64_t count) { std::memset(words, 0, 4 * count); }

  /// Atomic among the members.
  static void set_bits(uint32_t* word, uint32_t bits) { *word |= bits; }
  static void add(uint32_t* word, uint32_t step) { *word += step; }
  static void raise(uint32_t* word, uint32_t least) { *word = max_of(*word, least); }

  template <class T, int N>
  static void store(T* target, const Pack<T, N>& pack) {
    std::memcpy(target, &pack, sizeof pack);
  }
};

}  // namespace ngramops::detail

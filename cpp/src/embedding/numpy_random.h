// The stream of numpy.random.default_rng(seed), from which Engram draws its multipliers: PCG64,
// seeded through SeedSequence.
#pragma once

#include <array>
#include <bit>
#include <cstdint>

namespace ngramops::detail {

class NumpyRandom {
 public:
  explicit NumpyRandom(uint64_t seed) {
    std::array<uint32_t, 4> pool{static_cast<uint32_t>(seed), static_cast<uint32_t>(seed >> 32)};
    Scrambler absorb{0x43b0d7e5, 0x931e8875};
    for (uint32_t& word : pool) word = absorb(word);
    for (int from = 0; from < 4; ++from) {
      for (int to = 0; to < 4; ++to) {
        if (to != from) pool[to] = fold(0xca01f9dd * pool[to] - 0x4973f715 * absorb(pool[from]));
      }
    }
    Scrambler emit{0x8b51f9dd, 0x58f38ded};
    const auto wide_word = [&] {
      __uint128_t value = 0;
      for (int i = 0; i < 4; ++i) value |= __uint128_t{emit(pool[i])} << (32 * (i ^ 2));
      return value;
    };
    const __uint128_t start = wide_word();
    increment_ = wide_word() << 1 | 1;
    state_ = increment_ + start;
    next();
  }

  /// As `integers(0, bound)`, for a bound above 2^32.
  uint64_t below(uint64_t bound) {
    for (;;) {
      const __uint128_t scaled = __uint128_t{next()} * bound;
      if (static_cast<uint64_t>(scaled) >= -bound % bound) return scaled >> 64;
    }
  }

 private:
  static uint32_t fold(uint32_t word) { return word ^ word >> 16; }

  struct Scrambler {
    uint32_t key, factor;

    uint32_t operator()(uint32_t word) {
      word ^= key;
      key *= factor;
      return fold(word * key);
    }
  };

  uint64_t next() {
    state_ = state_ * (__uint128_t{0x2360ed051fc65da4} << 64 | 0x4385df649fccf645) + increment_;
    return std::rotr(static_cast<uint64_t>(state_ >> 64 ^ state_), static_cast<int>(state_ >> 122));
  }

  __uint128_t state_, increment_;
};

}  // namespace ngramops::detail

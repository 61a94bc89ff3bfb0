// A set of a tile's tokens, as a bitmap in a team's scratch memory.
#pragma once

#include "masking/row_rules.h"

namespace ngramops::detail {

inline constexpr int64_t kLargestBitmapTile = 1 << 18;

template <class Team>
class TokenSet {
 public:
  NGRAMOPS_HOST_DEVICE static int32_t words_for(int32_t tokens) { return tokens / 32 + 2; }

  /// Empty, once the team has synchronised.
  NGRAMOPS_TEAM TokenSet(const LogitTile& tile, uint32_t* words) : tile_(tile), words_(words) {
    Team::zero(words, words_for(tile.size()));
  }

  NGRAMOPS_TEAM void insert(int32_t token) const {
    if (!tile_.contains(token)) return;
    const uint32_t bit = token - tile_.begin;
    Team::set_bits(words_ + bit / 32, 1u << bit % 32);
  }

  NGRAMOPS_TEAM bool has(int32_t token) const { return bits_from(token) & 1; }

  /// Streams `fill` over every logit that is not in the set.
  NGRAMOPS_TEAM void fill_others(uint32_t fill) const {
    tile_.item_bytes() == 4 ? fill_others_as<uint32_t>(fill) : fill_others_as<uint16_t>(fill);
  }

 private:
  NGRAMOPS_TEAM uint32_t bits_from(int32_t token) const {
    const uint32_t bit = token - tile_.begin;
    return static_cast<uint32_t>((uint64_t{words_[bit / 32 + 1]} << 32 | words_[bit / 32]) >>
                                 bit % 32);
  }

  template <class Bits>
  NGRAMOPS_TEAM void fill_others_as(uint32_t fill) const {
    constexpr int kPack = Pack<Bits>::kSize;
    const auto* in = reinterpret_cast<const Bits*>(tile_.in);
    auto* out = reinterpret_cast<Bits*>(tile_.out);
    const auto write_one = [&](int32_t token, bool kept) {
      if (!kept) out[token] = static_cast<Bits>(fill);
      if (kept && in != out) out[token] = in[token];
    };
    const int32_t head = min_of((kPack - misalignment(out + tile_.begin)) % kPack, tile_.size());
    const int32_t packs = (tile_.size() - head) / kPack, body = tile_.begin + head;
    for (int32_t i = Team::rank(); i < tile_.size() - packs * kPack; i += Team::size()) {
      const int32_t token = tile_.begin + i + (i < head ? 0 : packs * kPack);
      write_one(token, has(token));
    }
    Pack<Bits> filled;
    for (Bits& bits : filled.at) bits = static_cast<Bits>(fill);
    for (int32_t pack = Team::rank(); pack < packs; pack += Team::size()) {
      const int32_t token = body + pack * kPack;
      const uint32_t kept = bits_from(token) & ((1 << kPack) - 1);
      if (kept == 0) {
        Team::store(out + token, filled);
        continue;
      }
      for (int i = 0; i < kPack; ++i) write_one(token + i, kept >> i & 1);
    }
  }

  const LogitTile tile_;
  uint32_t* words_;
};

}  // namespace ngramops::detail

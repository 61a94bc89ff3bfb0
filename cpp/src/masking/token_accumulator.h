// One word for each distinct token of a tile, in a team's scratch memory, so that a logit with
// several contributions is edited once.
#pragma once

#include "core/arena.h"
#include "core/cpu/serial_team.h"
#include "masking/row_rules.h"

namespace ngramops::detail {

/// A hash table, if the tokens are few. Otherwise the tile is taken in parts that have a slot for
/// every token.
template <class Team>
class TokenAccumulator {
 public:
  static constexpr int32_t kMaxCapacity = cuda::kPortable ? 1 << 12 : 1 << 13;  // Of 8 bytes.

  NGRAMOPS_HOST_DEVICE static int32_t capacity_for(int64_t tokens, int32_t tile_size) {
    const int64_t wanted =
        clamp_to<int64_t>(min_of<int64_t>(2 * tokens, tile_size), 4, kMaxCapacity);
    return 1 << bit_width(wanted - 1);
  }

  /// For at most `tokens` distinct ones. Unless `with_words`, their words must stay 0.
  NGRAMOPS_HOST_DEVICE TokenAccumulator(Arena& scratch, int64_t tokens, int32_t tile_size,
                                        [[maybe_unused]] bool with_words = true)
      : capacity_(capacity_for(tokens, tile_size)),
        part_size_(2 * tokens <= capacity_ ? tile_size : capacity_),
        slots_a_token_(static_cast<float>(capacity_) / static_cast<float>(part_size_)),
        keys_(scratch.take<uint32_t>(2 * capacity_)) {}

  /// The token's word, which starts at 0.
  NGRAMOPS_TEAM uint32_t* word_of(int32_t token) const {
    const uint32_t key = token + 1;
    const bool direct = part_size_ <= capacity_;
    // The first try keeps tokens in order, so that their logits are mostly edited in order.
    uint32_t slot = direct ? token : static_cast<uint32_t>(token * slots_a_token_);
    for (const uint32_t odd_step = (key * 0x9e3779b1u >> 16) | 1;; slot += odd_step) {
      slot &= capacity_ - 1;
      if (direct) Team::set_bits(keys_ + slot, key);
      const uint32_t earlier = direct ? 0 : Team::store_if_zero(keys_ + slot, key);
      if (earlier == 0 || earlier == key) return keys_ + capacity_ + slot;
    }
  }

  /// For each part of the tile, calls `feed(part)` to enter its tokens, then replaces each one's
  /// logit with `edit(logit, word)`.
  template <class Feed, class Edit>
  NGRAMOPS_TEAM void apply(const LogitTile& tile, const Feed& feed, const Edit& edit) const {
    LogitTile part = tile;
    for (; part.begin < tile.end; part.begin = part.end) {
      part.end = part.begin + min_of(part_size_, tile.end - part.begin);
      Team::zero(keys_, 2 * capacity_);
      Team::sync();
      feed(part);
      Team::sync();
      edit_entries(tile, edit);
      Team::sync();
    }
  }

 private:
  template <class Edit>
  NGRAMOPS_TEAM void edit_entries(const LogitTile& tile, const Edit& edit) const {
    constexpr int kAhead = Team::kLoadsAhead;
    for (int32_t first = Team::rank(); first < capacity_; first += kAhead * Team::size()) {
      uint32_t keys[kAhead], logits[kAhead] = {};
      NGRAMOPS_UNROLL
      for (int i = 0; i < kAhead; ++i) {
        const int32_t slot = first + i * Team::size();
        keys[i] = slot < capacity_ ? keys_[slot] : 0;
        if (keys[i] != 0) logits[i] = tile.load(keys[i] - 1);
      }
      NGRAMOPS_UNROLL
      for (int i = 0; i < kAhead; ++i) {
        if (keys[i] == 0) continue;
        const uint32_t word = keys_[capacity_ + first + i * Team::size()];
        tile.store(keys[i] - 1, tile.encode(edit(tile.decode(logits[i]), word)));
      }
    }
  }

  int32_t capacity_, part_size_;
  float slots_a_token_;
  uint32_t* keys_;  ///< Tokens plus 1, then as many words.
};

/// One CPU thread has room for a word a token, and is slowed most by branches that it cannot
/// predict. A bitmap says which words are in use, and a list holds their tokens.
template <>
class TokenAccumulator<SerialTeam> {
 public:
  TokenAccumulator(Arena& scratch, int64_t, int32_t tile_size, bool with_words = true)
      : part_size_(min_of(tile_size, 1 << 18)),
        word_mask_(with_words ? ~0u : 255),
        used_(scratch.take<uint32_t>(part_size_ / 32 + 1)),
        words_(scratch.take<uint32_t>(part_size_)),
        listed_(scratch.take<uint32_t>(part_size_ + 1)) {}

  uint32_t* word_of(int32_t token) const {
    const uint32_t place = token - first_, was_used = used_[place / 32] >> place % 32 & 1;
    used_[place / 32] |= 1u << place % 32;
    prefetch(logits_ + token * item_bytes_);
    listed_[count_] = place;
    count_ += 1 - was_used;
    return &(words_[place & word_mask_] &= 0 - was_used);
  }

  template <class Feed, class Edit>
  [[gnu::always_inline]] void apply(const LogitTile& tile, const Feed& feed,
                                    const Edit& edit) const {
    for (LogitTile part = tile; part.begin < tile.end; part.begin = part.end) {
      part.end = part.begin + min_of(part_size_, tile.end - part.begin);
      SerialTeam::zero(used_, part_size_ / 32 + 1);
      logits_ = part.in, item_bytes_ = part.item_bytes(), first_ = part.begin, count_ = 0;
      feed(part);
      const LogitTile edited = part;  // A copy that no store can alias stays in registers.
      for (int64_t i = 0; i < count_; ++i) {
        // Asking a second time saves a quarter on Zen 4, if the logits are not cached.
        prefetch(logits_ + (first_ + listed_[min_of(i + kEditsAhead, count_ - 1)]) * item_bytes_);
        const auto token = static_cast<int32_t>(first_ + listed_[i]);
        edited.store(token, edited.encode(edit(edited.decode(edited.load(token)),
                                               words_[listed_[i] & word_mask_])));
      }
    }
  }

 private:
  static constexpr int64_t kEditsAhead = 24;

  int32_t part_size_;
  uint32_t word_mask_;  ///< Tokens that need no words share a few, which stay in the cache.
  uint32_t *used_, *words_, *listed_;
  mutable const char* logits_ = nullptr;
  mutable int64_t item_bytes_ = 0, first_ = 0, count_ = 0;
};

}  // namespace ngramops::detail

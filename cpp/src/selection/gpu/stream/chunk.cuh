// The part of a row that a thread holds in its registers, and packed operations on it.
#pragma once

#include "core/gpu/collectives.cuh"
#include "core/gpu/packed.cuh"
#include "selection/gpu/geometry.h"
#include "selection/sort_keys.h"

namespace ngramops::detail {

template <class T>
__device__ __forceinline__ T max_or_nan(T a, T b) {
  return from_bits<T>(cuda::packed_max<T>(bit_cast<BitsOf<T>>(a), bit_cast<BitsOf<T>>(b)));
}

/// The least range that holds the same values of `T`.
template <class T>
__device__ __forceinline__ ValueRange rounded_inward(ValueRange range) {
  if constexpr (sizeof(T) == 2)
    return {to_float(cuda::round_upward<T>(range.low)),
            to_float(cuda::round_downward<T>(range.high))};
  else
    return range;
}

/// A lane's part of 2 KiB of a row: four 16-byte packs, a warp's width apart.
template <class T>
struct Chunk {
  static constexpr int kPerWord = 4 / sizeof(T), kPerPack = 16 / sizeof(T);
  static constexpr int kPacks = kChunkBytes / 16, kWords = kChunkBytes / 4;
  static constexpr int kSize = kChunkBytes / sizeof(T), kWarpSpan = cuda::kWarpSize * kSize;
  static constexpr uint32_t kMasked = (kSignBit<T> | kInfinityBits<T>)*(kPerWord > 1 ? 0x10001 : 1);

  uint32_t words[kWords];

  __device__ static Chunk filled(T value) {
    Chunk chunk;
#pragma unroll
    for (uint32_t& word : chunk.words)
      word = bit_cast<BitsOf<T>>(value) * (kPerWord > 1 ? 0x10001u : 1);
    return chunk;
  }

  /// Of element `i` from the lane's first.
  __device__ static uint32_t offset(uint32_t i) {
    return i / kPerPack * (cuda::kWarpSize * kPerPack) + i % kPerPack;
  }

  /// `i` must be known at compile time, or the chunk moves to local memory.
  __device__ float operator[](int i) const {
    const uint32_t word = words[i / kPerWord];
    if constexpr (std::is_same_v<T, BFloat16>)
      return bit_cast<float>(i % 2 ? word & 0xffff0000 : word << 16);
    else
      return to_float(from_bits<T>(word >> 16 * (i % kPerWord)));
  }

  /// NaN if any element is.
  __device__ T max(int count = kWords) const {
    uint32_t even = words[0], odd = words[1];
#pragma unroll
    for (int w = 2; w < count; w += 2) {
      even = cuda::packed_max<T>(even, words[w]);
      odd = cuda::packed_max<T>(odd, words[w + 1]);
    }
    even = cuda::packed_max<T>(even, odd);
    return from_bits<T>(kPerWord > 1 ? cuda::packed_max<T>(even, even >> 16) : even);
  }

  __device__ bool all_equal() const {
    if (words[0] != words[kWords - 1]) return false;
    uint32_t differing = kPerWord > 1 ? (words[0] ^ words[0] >> 16) & 0xffff : 0;
#pragma unroll
    for (int w = 1; w < kWords - 1; ++w) differing |= words[w] ^ words[0];
    return differing == 0;
  }

  /// One bit for each element of the range, and perhaps for others. A NaN passes, and a bound that
  /// is NaN stops nothing.
  __device__ uint32_t hits(ValueRange range) const {
    uint32_t bits = 0;
    if constexpr (kPerWord == 1) {
      const float middle = range.low / 2 + range.high / 2;
      const float reach = fmaxf(range.high - middle, middle - range.low);
#pragma unroll
      for (int i = kSize - 1; i >= 0; --i)
        bits = cuda::shift_in_sign(bits, reach - fabsf((*this)[i] - middle));
      bits ^= (1u << kSize) - 1;
    } else {
      const uint32_t low = twice(range.low), high = twice(range.high);
#pragma unroll
      for (int w = 0; w < kWords; ++w) {
        bits |= cuda::packed_not_below<T>(words[w], low) &
                cuda::packed_not_above<T>(words[w], high) & 0x10001u << w;
      }
    }
    return bits;
  }

  /// Bit `i` says whether element `i` equals `value`, a value of `T`.
  __device__ uint32_t equal(float value) const {
    uint32_t bits = 0;
    if constexpr (kPerWord == 1) {
#pragma unroll
      for (int i = 0; i < kSize; ++i) {
        if ((*this)[i] == value) bits |= 1u << i;
      }
    } else {
      uint32_t halves[2] = {};  // Even elements in their low 16 bits, odd ones in the high.
#pragma unroll
      for (int w = 0; w < kWords; ++w)
        halves[w / 8] |= cuda::packed_equal<T>(words[w], twice(value)) & 0x20001u << 2 * (w % 8);
      bits = __byte_perm(halves[0], halves[1], 0x5410) | __byte_perm(halves[0], halves[1], 0x7632);
    }
    return bits;
  }

  /// `least` is a value of `T`, or NaN.
  __device__ uint32_t count_at_least(float least) const {
    uint32_t bits = 0;
#pragma unroll
    for (int w = 0; w < kWords; ++w) bits |= at_least(words[w], least) & 0x10001u << w;
    return __popc(bits) / (3 - kPerWord);
  }

  /// The element that a bit of `hits` stands for.
  __device__ static uint32_t index_of_hit(uint32_t bit) {
    return bit % kWords * kPerWord + bit / kWords;
  }

  /// Stores -inf over the elements of pack `p` whose bits are set. Higher bits are ignored. `p`
  /// must be known at compile time.
  __device__ void mask_pack(int p, uint32_t bits) {
#pragma unroll
    for (int w = 0; w < 4; ++w) {
      uint32_t& word = words[4 * p + w];
      if constexpr (kPerWord == 1) {
        if (bits >> w & 1) word = kMasked;
      } else {
        const uint32_t signs = (bits >> w / 2 * 4 & 15) * 0x10204080;  // One bit to each byte.
        const uint32_t masked = w % 2 ? cuda::high_byte_signs(signs) : cuda::low_byte_signs(signs);
        word = (word & ~masked) | (kMasked & masked);
      }
    }
  }

  /// Stores -inf over the elements that rank after `last`. `first` is the chunk's position.
  template <class Value>
  __device__ void mask_after(uint32_t first, const KeyCodec<Value>& codec, SortKey last) {
    const uint32_t last_tie = codec.position(last);
    const float cut = codec.value(last), above = codec.value(last - codec.mask() - 1);
    if (first > last_tie || first + offset(kSize - 1) <= last_tie) {
      const float least = first > last_tie ? above : cut;
      return mask_below(std::is_same_v<Value, T> ? least : rounded_inward<T>({least, least}).low);
    }
    const Chunk given = *this;
#pragma unroll
    for (int i = 0; i < kSize; ++i) {
      const uint32_t mine = kPerWord > 1 ? 0xffffu << 16 * (i % 2) : ~0u;
      uint32_t& word = words[i / kPerWord];
      if (!(given[i] >= (first + offset(i) <= last_tie ? cut : above)))
        word = (word & ~mine) | (kMasked & mine);
    }
  }

 private:
  /// Stores -inf over every element that is not at least `least`, a value of `T` or NaN.
  __device__ void mask_below(float least) {
#pragma unroll
    for (uint32_t& word : words) {
      const uint32_t kept = at_least(word, least);
      word = (word & kept) | (kMasked & ~kept);
    }
  }

  /// Ones over each of the word's elements that is.
  __device__ static uint32_t at_least(uint32_t word, float least) {
    if constexpr (kPerWord == 1)
      return bit_cast<float>(word) >= least ? ~0u : 0;
    else
      return cuda::packed_at_least<T>(word, twice(least));
  }

  __device__ static uint32_t twice(float value) {
    if constexpr (std::is_same_v<T, BFloat16>)
      return __byte_perm(bit_cast<uint32_t>(value), 0, 0x3232);
    else
      return bit_cast<BitsOf<T>>(from_float<T>(value)) * 0x10001u;
  }
};

}  // namespace ngramops::detail

// A byte for each probability of a row, which is small enough to keep in shared memory. In a flat
// row the maximum of a chunk rules out few of them, but tags show which elements may be in a bin.
#pragma once

#include "selection/gpu/stream/chunk.cuh"
#include "selection/weights.h"

namespace ngramops::detail {

/// The low 8 bits of each element's bin, so bins that are 8 octaves apart have one tag.
struct alignas(16) ChunkTags {
  using ChunkT = Chunk<float>;

  uint32_t words[ChunkT::kPacks];

  __device__ static ChunkTags of(const ChunkT& chunk) {
    const auto two = [&](int i) {
      return __byte_perm(chunk.words[i], chunk.words[i + 1], 0x7632) << (24 - kProbabilityShift);
    };
    ChunkTags tags;
#pragma unroll
    for (int p = 0; p < ChunkT::kPacks; ++p)
      tags.words[p] = __byte_perm(two(4 * p), two(4 * p + 2), 0x7531);
    return tags;
  }

  __device__ bool any() const { return (words[0] | words[1] | words[2] | words[3]) != 0; }
};
static_assert(sizeof(ChunkTags) == kTagBytes);

/// Passes every element of two ranges, and about 1 in 256 of the others for each bin that they
/// span.
class TagFilter {
 public:
  __device__ TagFilter(ValueRange a, ValueRange b) : a_(a), b_(b) {}

  /// The top bit of each byte says whether that element passes.
  __device__ ChunkTags marks(ChunkTags tags) const {
#pragma unroll
    for (uint32_t& word : tags.words) word = (a_.matches(word) | b_.matches(word)) & 0x80808080;
    return tags;
  }

  /// The same bits in one word.
  __device__ static uint32_t hits(const ChunkTags& marks) {
    return marks.words[0] >> 7 | marks.words[1] >> 6 | marks.words[2] >> 5 | marks.words[3] >> 4;
  }

  /// From the chunk's first element to the one that a bit of `hits` stands for.
  __device__ static uint32_t offset_of_hit(uint32_t bit) {
    return ChunkTags::ChunkT::offset(bit % 8 * ChunkTags::ChunkT::kPerPack + bit / 8);
  }

 private:
  static constexpr uint32_t kEachByte = 0x01010101;

  /// The high bits that all tags of a range share. Bits grow with the value only above 0.
  struct Pattern {
    __device__ explicit Pattern(ValueRange range) {
      const uint32_t low = bit_cast<uint32_t>(range.low) >> kProbabilityShift,
                     high = bit_cast<uint32_t>(range.high) >> kProbabilityShift;
      tag = low % 256 * kEachByte;
      shared = range.low > 0 ? (255 << bit_width(low ^ high)) % 256 * kEachByte : 0;
    }

    /// Sets the top bit of each byte that matches. A borrow may set that of the next, too.
    __device__ uint32_t matches(uint32_t word) const {
      const uint32_t differing = (word ^ tag) & shared;
      return (differing - kEachByte) & ~differing;
    }

    uint32_t tag, shared;
  };

  Pattern a_, b_;
};

}  // namespace ngramops::detail

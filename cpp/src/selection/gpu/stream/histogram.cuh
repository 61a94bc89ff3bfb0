// A row's histogram of mantissas, held in parts by the blocks of a cluster.
#pragma once

#include "selection/gpu/stream/chunk.cuh"
#include "selection/search.h"

namespace ngramops::detail {

/// Lives in shared memory. Shared atomics are fast only at 32 bits, so carries are kept apart.
class ClusterHistogram {
 public:
  __device__ void init_multipliers(bool probabilities) {
    if (threadIdx.x < kBinsPerOctave)
      multipliers_[threadIdx.x] = Binning::multiplier_within_octave(threadIdx.x, probabilities);
  }

  /// A barrier must follow.
  __device__ void clear() {
    store_pack(sums_ + 4 * threadIdx.x, Pack<uint32_t>{});
    store_pack(sums_ + kBins / 2 + 4 * threadIdx.x, Pack<uint32_t>{});
    store_pack(carries_ + 4 * threadIdx.x, Pack<uint32_t>{});
  }

  __device__ void add(BinnedValue binned, uint32_t count = 1) {
    binned.mantissa *= count;
    carry(binned, atomicAdd(sums_ + binned.bin, binned.mantissa));
  }

  /// As `add`, for a value that need not be of the stored type.
  __device__ void add_edit(BinnedValue binned) {
    add(binned);
    atomicOr(carries_ + binned.bin / 2, kHasEdit << 16 * (binned.bin % 2));
  }

  /// The first pass, with kLogits, does not check for carries. One takes 45,000 tokens in one bin,
  /// and waiting for each sum costs more than binning those rare rows again: see `OverflowCheck`.
  template <ScoreKind kKind, bool kOneBlockPerSm = false, class T>
  __device__ void add(const Chunk<T>& chunk, bool all_equal, const Binning& binning) {
    const auto binned_at = [&](int i) { return binning.bin_of<kKind>(chunk[i], cuda::lane_id()); };
    if (all_equal) return add(binned_at(0), Chunk<T>::kSize);
    // As many in flight as the registers allow.
    constexpr int kGroup = kOneBlockPerSm                                         ? 16
                           : kKind == ScoreKind::kProbabilities && sizeof(T) == 2 ? 4
                                                                                  : 8;
#pragma unroll
    for (int first = 0; first < Chunk<T>::kSize; first += kGroup) {
      uint32_t earlier[kGroup], highest = 0;
#pragma unroll
      for (int i = 0; i < kGroup; ++i) {
        const BinnedValue binned = binned_at(first + i);
        earlier[i] = atomicAdd(sums_ + binned.bin, binned.mantissa);
        highest = max_of(highest, earlier[i]);
      }
      // Mantissas are below 2^24.
      if (kKind != ScoreKind::kLogits && highest >= 0xff000000) [[unlikely]] {
#pragma unroll
        for (int i = 0; i < kGroup; ++i) carry(binned_at(first + i), earlier[i]);
      }
    }
  }

  /// What the sums of logits hold beyond the least mantissa of each, in units of 2^12. Over a block
  /// that is less than half of one carry, so it falls below kOverflowed if a carry was dropped.
  struct OverflowCheck {
    static constexpr uint32_t kMinToOverflow = (uint64_t{1} << 32) / (Binning::kChordBase + 2048);
    static constexpr uint32_t kMaxLogits = 1 << 20;
    static constexpr int32_t kOverflowed = -(1 << 18);
  };

  /// This thread's part of the OverflowCheck, when it has added `count` logits. After a barrier.
  __device__ int32_t surplus(uint32_t count) const {
    const auto sums = load_pack<uint32_t, kEach>(sums_ + kEach * threadIdx.x);
    const auto carries = load_pack<uint32_t, kEach / 2>(carries_ + kEach / 2 * threadIdx.x);
    uint64_t held = 0;
#pragma unroll
    for (int i = 0; i < kEach; ++i) held += joined(i, sums.at[i], carries.at[i / 2]);
    return static_cast<int32_t>((held >> 12) - (uint64_t{count} * Binning::kChordBase >> 12));
  }

  /// After a barrier that follows the adding.
  __device__ void sum_octaves() {
    constexpr int kSharing = kBinsPerOctave / kEach;
    const uint32_t first = kEach * threadIdx.x;
    const auto low = load_pack<uint32_t, kEach>(sums_ + first);
    const auto high = load_pack<uint32_t, kEach / 2>(carries_ + first / 2);
    const auto multipliers = load_pack<uint32_t, kEach>(multipliers_ + first % kBinsPerOctave);
    uint64_t sum = 0;
#pragma unroll
    for (int i = 0; i < kEach; ++i) sum += joined(i, low.at[i], high.at[i / 2]) * multipliers.at[i];
#pragma unroll
    for (int step = 1; step < kSharing; step *= 2) sum += cuda::shuffle_xor(sum, step);
    if (threadIdx.x % kSharing == 0) octaves_[threadIdx.x / kSharing] = sum;
  }

  /// For one warp, after a barrier over the `blocks` that have parts: the cluster's, or this one.
  /// Each lane takes two octaves, from the top down.
  __device__ void accumulate(const Binning& binning, int blocks) {
    // A pair is aligned, so the first may start an octave above the top, where nothing is.
    const int upper = (binning.top | 1) - 2 * cuda::lane_id(), depth = binning.top - upper;
    uint64_t sums[2] = {};
    if (depth < kOctaves) {
      cuda::load_from_blocks(blocks, reinterpret_cast<const Octaves&>(octaves_[upper - 1]),
                             [&](Octaves part) { sums[0] += part.at[1], sums[1] += part.at[0]; });
    }
    if (depth + 1 >= kOctaves) sums[1] = 0;
    // An octave's sum shows whether any of its bins can have carried.
    const uint32_t carried = cuda::warp_ballot((sums[0] | sums[1]) >> 32 >= multipliers_[0]);
#pragma unroll
    for (int i = 0; i < 2; ++i)
      sums[i] = sums[i] << binning.left_shift(upper - i) >> (binning.right_shift(upper - i) & 63);
    const Weight inclusive = cuda::warp_inclusive_sum(sums[0] + sums[1]);
    if (depth < kPrefixes)
      octave_prefixes_[depth + 1] = inclusive - sums[1], octave_prefixes_[depth + 2] = inclusive;
    if (cuda::lane_id() != 0) return;
    octave_prefixes_[0] = 0, blocks_ = blocks, carried_ = carried, trimmed_ = {};
  }

  /// For every thread, with the mantissas of its elements that `trim` is to keep of its bin.
  __device__ void keep_of_last_bin(uint64_t own) {
    own = cuda::warp_inclusive_sum(own);
    if (cuda::lane_id() == cuda::kWarpSize - 1 && own != 0)
      atomicAdd(&trimmed_.last_bins[trimmed_.count], own);
  }

  /// For one warp, at most twice, after a barrier over the `blocks` that made that call. Drops the
  /// rest of the bin, and the lower ones. Only the total changes, so that no target reaches them.
  __device__ void trim(const Binning& binning, uint32_t bin, int blocks) {
    if (bin < binning.lowest_bin()) return;
    const int octave = bin / kBinsPerOctave;
    const uint32_t own = octave * kBinsPerOctave + cuda::lane_id();
    uint64_t kept = 0, sum;
    cuda::load_from_blocks(blocks, trimmed_.last_bins[trimmed_.count],
                           [&](uint64_t part) { kept += part; });
    const uint64_t whole = mantissas(own);
    kept = own > bin ? whole : own == bin ? kept : 0;
    cuda::WarpTeam::exclusive_sum(kept * multipliers_[cuda::lane_id()], sum);
    cuda::warp_sync();
    if (cuda::lane_id() != 0) return;
    const Weight last = sum << binning.left_shift(octave) >> binning.right_shift(octave);
    trimmed_.dropped = octave_prefixes_[kOctaves] - octave_prefixes_[binning.top - octave] - last;
    ++trimmed_.count;
  }

  __device__ Weight total() const { return octave_prefixes_[kOctaves] - trimmed_.dropped; }
  __device__ const uint32_t* multipliers() const { return multipliers_; }

  /// The sum of a bin's mantissas, over all the parts.
  __device__ uint64_t mantissas(uint32_t bin) const {
    uint64_t sum = 0;
    cuda::load_from_blocks(blocks_, sums_[bin], [&](uint32_t part) { sum += part; });
    if (carried_ != 0) [[unlikely]] {
      cuda::load_from_blocks(blocks_, carries_[bin / 2],
                             [&](uint32_t both) { sum += joined(bin, 0, both); });
    }
    return sum;
  }

  __device__ bool has_edit(uint32_t bin) const {
    uint32_t any = 0;
    cuda::load_from_blocks(blocks_, carries_[bin / 2], [&](uint32_t both) { any |= both; });
    return any >> 16 * (bin % 2) & kHasEdit;
  }

  /// As `mantissas`, for four bins from a multiple of 4, less any carries.
  __device__ Pack<uint64_t, 4> rough_mantissas(uint32_t first) const {
    Pack<uint64_t, 4> sums{};
    cuda::load_from_blocks(blocks_, reinterpret_cast<const Pack<uint32_t>&>(sums_[first]),
                           [&](Pack<uint32_t> part) {
#pragma unroll
                             for (int i = 0; i < 4; ++i) sums.at[i] += part.at[i];
                           });
    return sums;
  }

  /// For one warp, each half of which takes a target from 1 to the total. The result lasts until
  /// the next call.
  __device__ const BinHitPair& find_bins(const Binning& binning, Weight a, Weight b) {
    constexpr int kHalf = cuda::kWarpSize / 2;
    const int place = cuda::lane_id() % kHalf, half = cuda::lane_id() - place;
    const Weight target = half ? b : a;
    uint32_t below = 0;
#pragma unroll
    for (int i = 0; i < kOctaves; i += kHalf) below += octave_prefixes_[i + place + 1] < target;
    const int depth = min_of<int>(cuda::warp_sum(below << half) >> half & 0xffff, kOctaves - 1);
    const int octave = binning.top - depth, right_shift = binning.right_shift(octave);
    const Weight above = octave_prefixes_[depth];

    const uint32_t low = (octave + 1) * kBinsPerOctave - 2 - 2 * place;  // And the bin above it.
    uint64_t mantissas[2] = {};
    cuda::load_from_blocks(blocks_, reinterpret_cast<const Pair&>(sums_[low]), [&](Pair sums) {
      mantissas[0] += sums.at[0], mantissas[1] += sums.at[1];
    });
    if (carried_ >> (binning.top / 2 - octave / 2) & 1) [[unlikely]] {
      uint32_t carries = 0;  // Neither half can overflow.
      cuda::load_from_blocks(blocks_, carries_[low / 2],
                             [&](uint32_t both) { carries += both & (kHasEdit - 1) * 0x10001; });
      mantissas[0] += joined(0, 0, carries), mantissas[1] += joined(1, 0, carries);
    }
    const Pair powers = load_pack<uint32_t, 2>(multipliers_ + low % kBinsPerOctave);
    const uint32_t lower = powers.at[0] << binning.left_shift(octave),
                   upper = powers.at[1] << binning.left_shift(octave);
    const uint64_t own = mantissas[0] * lower + mantissas[1] * upper;
    const uint64_t inclusive = cuda::warp_inclusive_sum<kHalf>(own), before = inclusive - own;
    const uint64_t between = before + mantissas[1] * upper, needed = (target - above)
                                                                     << right_shift;
    cuda::warp_sync();
    if (before < needed && (inclusive >= needed || place == kHalf - 1)) {
      const bool first = between >= needed;
      (half ? hits_.b : hits_.a) = {low + first,
                                    first ? upper : lower,
                                    binning.min_mantissa(low + first),
                                    right_shift,
                                    first ? mantissas[1] : mantissas[0],
                                    above,
                                    first ? before : between};
    }
    cuda::warp_sync();
    return hits_;
  }

 private:
  static constexpr int kEach = kBins / kSelectThreads;
  /// As many as `find_bins` reads.
  static constexpr int kPrefixes = round_up(kOctaves, cuda::kWarpSize / 2);
  static constexpr uint32_t kHasEdit = 1 << 15;
  using Pair = Pack<uint32_t, 2>;
  using Octaves = Pack<uint64_t>;

  __device__ static uint64_t joined(uint32_t bin, uint32_t sum, uint32_t carries) {
    return uint64_t{carries >> 16 * (bin % 2) & (kHasEdit - 1)} << 32 | sum;
  }

  __device__ void carry(BinnedValue binned, uint32_t earlier) {
    if (earlier + binned.mantissa < earlier)
      atomicAdd(carries_ + binned.bin / 2, 1 << 16 * (binned.bin % 2));
  }

  alignas(16) uint32_t sums_[kBins];
  uint32_t carries_[kBins / 2];  ///< 15 bits a bin, and then kHasEdit.
  uint32_t multipliers_[kBinsPerOctave];
  alignas(16) uint64_t octaves_[kBins / kBinsPerOctave];
  /// The weight before each octave from the top, over all the parts.
  Weight octave_prefixes_[kPrefixes + 2];
  struct {
    unsigned long long last_bins[2];  ///< One for each trim, since other blocks read them late.
    Weight dropped;
    int count;
  } trimmed_;
  BinHitPair hits_;
  int blocks_;
  uint32_t carried_;  ///< A bit for each two octaves.
};

}  // namespace ngramops::detail

// A bound on a row's top k: if k groups of threads each have an element that reaches a value, so do
// the best k elements.
#pragma once

#include "selection/gpu/stream/chunk.cuh"

namespace ngramops::detail {

/// Lives in shared memory, and holds this block's part of the cluster's groups. A group takes one
/// lane of several warps, because a model's likely tokens crowd the lowest ids.
class GroupMaxima {
 public:
  static constexpr int kCount = 4 * cuda::kWarpSize;
  static constexpr int kMaxTopK = 100;

  struct Bound {
    uint32_t key;
    bool crowded;  ///< Nearly all groups reach it, so it bounds little.

    /// The least value that reaches it, and is above -inf.
    template <class Value>
    __device__ float least() const {
      return to_float(value_of_key<Value>(min_of(key, key_of(negative_infinity<Value>()) - 1)));
    }
  };

  /// Only the high 16 bits of keys are compared.
  template <class Value>
  static constexpr int kDroppedBits = 8 * sizeof(Value) - 16;

  /// A barrier must follow.
  __device__ void clear() {
    if (threadIdx.x < kCount) tags_[threadIdx.x] = 0xffff;
    if (threadIdx.x == 0) has_bound_ = false;
  }

  /// For every thread, with its maximum. A barrier over the cluster must follow.
  template <class Value>
  __device__ void add(Value top) {
    const uint32_t own_groups = kCount >> lowest_bit(cuda::cluster_size());
    atomicMin(&tags_[threadIdx.x & (own_groups - 1)], key_of(top) >> kDroppedBits<Value>);
  }

  /// For one warp, because reads of other blocks' memory queue up. It narrows the bound until not
  /// many more than `top_k` groups reach it, and keeps it for `bound`.
  template <class Value>
  __device__ Bound find_bound(uint32_t top_k) {
    if (has_bound_) return bound_;
    const int lane_bits = 5 - lowest_bit(cuda::cluster_size()), lane = cuda::lane_id();
    uint32_t& first = tags_[4 * (lane & ((1 << lane_bits) - 1))];
    const auto [a, b, c, d] = load_pack(&cuda::map_to_block(lane >> lane_bits, first)).at;
    uint32_t low = cuda::warp_min(min_of(min_of(a, b), min_of(c, d)));
    uint32_t high = cuda::warp_max(max_of(max_of(a, b), max_of(c, d))), reaching = kCount;
    while (low < high && reaching > top_k + top_k / 16 + 1) {
      const uint32_t span = high - low;
      const uint32_t probes[] = {low + (top_k == 1 ? 0 : span / 4), low + span / 2,
                                 low + 3 * span / 4};
      uint32_t counts = 0;  // A byte for each.
#pragma unroll
      for (int i = 0; i < 3; ++i)
        counts += ((a <= probes[i]) + (b <= probes[i]) + (c <= probes[i]) + (d <= probes[i]))
                  << 8 * i;
      counts = cuda::warp_sum(counts);
#pragma unroll
      for (int i = 2; i >= 0; --i) {
        const uint32_t count = counts >> 8 * i & 0xff;
        count >= top_k ? (high = probes[i], reaching = count) : low = max_of(low, probes[i] + 1);
      }
    }
    const uint32_t key = ((high + 1) << kDroppedBits<Value>)-1;
    const Bound found{key,
                      reaching > kCount - kCount / 16 && key < key_of(negative_infinity<Value>())};
    cuda::warp_sync();
    if (lane == 0) bound_ = found, has_bound_ = true;
    return found;
  }

  /// After that, and a barrier.
  __device__ Bound bound() const { return bound_; }

 private:
  alignas(16) uint32_t tags_[kCount];
  Bound bound_;
  bool has_bound_;
};

}  // namespace ngramops::detail

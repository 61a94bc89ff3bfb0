// A step with a small top-k, log-probabilities included, in one pass.
//
// The pass is that of the raw row, so it builds the histogram that scores need. The maxima of the
// visible tokens ride along, and bound the top k. A listed token is evaluated only if the raw
// maximum of its chunk shows that it may reach that bound, which spares most scattered reads.
#pragma once

#include "sampling/gpu/sample_row.cuh"
#include "sampling/scores/row_scorer.cuh"
#include "serving/gpu/pending_tokens.cuh"

namespace ngramops::detail {
namespace {

/// For each thread, of either row's chunk maxima. With more, two blocks would leave L1 too little
/// for their loads in flight, which costs a large batch a sixth of its speed.
inline constexpr int kStepMaximaBytes = min_of(20, +kMaxMaximaBytes);
static_assert(kStepMaximaBytes / 2 <= EditedRow<Float16>::kTieFlags);

constexpr SliceGrid plan_step_slices(const SliceGrid& grid, int64_t width, int item_bytes) {
  return plan_maxima(grid.cluster, steps_over(width * item_bytes, grid.cluster),
                     kStepMaximaBytes / item_bytes);
}

template <class T>
struct RawRow : ContiguousRow<T> {
  static constexpr int kTieFlags = 0;
  static constexpr bool kReadOnce = true;
};

/// Every thread of the cluster makes each call, with SampleMemory's parameters. With `kPending`
/// the row's PendingTokens count too, but for an outcome of kScanned.
template <class T, bool kPending>
class TopKStep {
  using Raw = ClusterRow<RawRow<T>>;
  using Edited = ClusterRow<EditedRow<T>>;

 public:
  enum class Outcome {
    kScanned,  ///< Only that: the edited row has its chunk maxima, and the search memory is stale.
    kDrawn,
    kListed,  ///< Drawn, and `store_scores` can follow.
  };

  static constexpr bool kExists = !cuda::kPortable;  ///< There is no room for the second list.

  __device__ static bool serves(const RowParams& params) {
    return TopKFastPath<Edited>::serves(params);
  }

  /// Beside the edited row's. A barrier must follow.
  __device__ static void init(const ContiguousRow<T>& row, const SliceGrid& grid) {
    if constexpr (kExists) {
      own().raw_groups.clear(), own().raw_list.clear();
      if (threadIdx.x != kSelectThreads - 1 - kWarpSize) return;
      static_assert(sizeof(Memory) <= CandidateList::kCapacity * sizeof(SortKey));
      Raw::Slice::init({row}, false, grid, own().raw_maxima - dynamic_shared<char>());
    }
  }

  /// `top` is negative for no scores. It calls `after_scan` once the row is read. Unless the
  /// outcome is kScanned, the warps that wait for the first to draw call `meanwhile`.
  template <bool kOneBlockPerSm, class AfterScan, class Meanwhile>
  __device__ __forceinline__ static Outcome run(const int32_t& top, const AfterScan& after_scan,
                                                const Meanwhile& meanwhile) {
    const Maxima maxima = scan<kOneBlockPerSm>(top);
    after_scan();
    return draw(top, maxima.raw, maxima.visible, meanwhile);
  }

  /// The last block stores them, so that the first can commit meanwhile.
  __device__ __forceinline__ static void store_scores(const ScoreOutputs& out, int64_t b, int top) {
    const typename Raw::Slice slice;
    const KeyList listed = own().raw_list.gathered();
    const Softmax softmax = own().softmax;
    const uint32_t position = SampleMemory::get().drawn.token + slice.row.begin;
    const bool is_listed =
        BlockTeam::any(threadIdx.x < listed.size &&
                       slice.codec.position(listed.sort_keys[threadIdx.x]) == position);
    if (cluster_rank() == cluster_size() - 1) {
      rank_keys(listed, [&](SortKey sort_key, uint32_t place) {
        const bool is_drawn = slice.codec.position(sort_key) == position;
        if (!is_drawn && place >= top) return;
        const float log_prob = softmax.log_prob(slice.codec.value(sort_key));
        if (is_drawn) out.store(b, 0, log_prob, place + 1);
        if (place < top)
          out.store_listed(b, place, Raw::id(slice.codec.position(sort_key)), log_prob);
      });
      out.pad_top<BlockTeam>(b, min_of<int>(top, listed.size), -kInfinity);
    }
    if (is_listed) [[likely]]
      return;
    const float logit = to_float(slice.row.at(position));
    const int64_t rank = rank_in_row(logit, position);
    if (threadIdx.x == 0 && cluster_rank() == 0) out.store(b, 0, softmax.log_prob(logit), rank);
  }

 private:
  /// It takes the place of the CandidateList's keys, which this path does not use.
  struct Memory {
    alignas(16) char raw_maxima[kStepMaximaBytes * kSelectThreads];
    GroupMaxima raw_groups;
    ShortList raw_list;
    Softmax softmax;  ///< It has no tokens if the histogram's binning was a bad guess.
  };

  /// Rides along the raw row's pass.
  struct VisibleMaxima {
    const typename Edited::Slice slice{};
    typename Edited::Slice::Scanned scanned{};

    __device__ auto load(uint32_t first) const { return slice.row.hidden_bits(first); }

    template <class Bits>
    __device__ void use(Chunk<T> chunk, const Bits& bits, int step) {
      slice.row.hide(chunk, bits);
      slice.record(chunk, step, scanned, [](const Chunk<T>&, bool) {});
    }
  };

  __device__ static SelectionMemory& shared() { return SelectionMemory::get(); }
  __device__ static Memory& own() {
    return *reinterpret_cast<Memory*>(shared().search.list.sort_keys());
  }

  __device__ static FirstPassPlan plan_for(int32_t top) {
    return {.factor = static_cast<uint32_t>(top) <= GroupMaxima::kMaxTopK ? kLog2E : 0};
  }

  struct Maxima {
    T raw;
    float visible;
  };

  /// Inlined, its loop would reload what the rest of the kernel spills.
  template <bool kOneBlockPerSm>
  __device__ __noinline__ static Maxima scan(int32_t top) {
    VisibleMaxima visible;
    const T raw = Raw::template scan<kOneBlockPerSm>(plan_for(top), [] {}, visible);
    const float visible_max = Edited::Slice::end_scan(visible.scanned);
    warp_sync();  // Lanes with fewer chunks would not rejoin their warp.
    return {raw, visible_max};
  }

  __device__ __noinline__ static int64_t rank_in_row(float logit, uint32_t position) {
    const uint32_t before = typename Raw::Slice().count_before(logit, position);
    return 1 + ClusterValues<RawRow<T>>::sum(before);
  }

  template <class Meanwhile>
  __device__ __noinline__ static Outcome draw(int32_t top, T raw_max, float visible_max,
                                              Meanwhile meanwhile) {
    const RowParams& params = SampleMemory::get().job.params;
    const FirstPassPlan plan = plan_for(top);
    const bool scores = plan.factor > 0;
    const typename Raw::Slice raw;
    const typename Edited::Slice edited;
    ShortList &list = shared().search.short_list(), &raw_list = own().raw_list;
    shared().groups.add(visible_max);
    if (scores) own().raw_groups.add(raw_max);
    scores ? Raw::publish(plan, raw_max) : cluster_sync();

    const int32_t pending = kPending ? PendingTokens::get().count : 0;
    if (warp_id() == 0) shared().groups.template find_bound<float>(params.top_k + pending);
    // As many as the top k, so that the drawn token is nearly always among them.
    if (warp_id() == 1 && scores)
      own().raw_groups.template find_bound<T>(max_of(top, params.top_k));
    __syncthreads();
    const GroupMaxima::Bound bound = shared().groups.bound();
    if (bound.crowded) return Outcome::kScanned;
    const float least = bound.least<float>();
    list.queue_chunks(edited, least, visible_max);
    float raw_least = kNaN;
    if (scores) {
      const GroupMaxima::Bound of_raw = own().raw_groups.bound();
      if (!of_raw.crowded) raw_least = of_raw.least<T>();
      raw_list.queue_chunks(raw, raw_least, to_float(raw_max));
    }
    edited.row.for_each_edit_above(
        least, [&](uint32_t position) { return to_float(raw.maximum_around(position)); },
        [&](float value, uint32_t position) {
          value == value ? list.add(edited.codec.encode(value, position)) : list.give_up();
        });
    __syncthreads();
    list.add_queued(edited, least);
    if (scores) raw_list.add_queued(raw, raw_least);
    cluster_sync();

    list.fetch();
    if (scores) raw_list.fetch(kMaxCluster);
    __syncthreads();
    const KeyList keys = list.gathered();
    if (keys.size == 0) return Outcome::kScanned;
    if (pending > 0 && !PendingTokens::get().penalize<typename Edited::Slice>(keys))
      return Outcome::kScanned;
    const bool has_raw = scores && raw_list.gathered().size > 0;
    TopKFastPath<Edited>::draw(keys, params, SampleMemory::get().drawn);
    if (warp_id() != 0) meanwhile();
    if (has_raw) {
      Raw::summarize(
          plan, [](const RowStats&) {},
          [](const Binning& binning, float best) {
            if (lane_id() != 0) return;
            own().softmax = binning.factor == 0
                                ? Softmax{kNaN}
                                : Softmax{best, 1, ratio_of(Raw::total(), binning.weight(best))};
          });
    }
    __syncthreads();
    return has_raw && own().softmax.has_tokens() ? Outcome::kListed : Outcome::kDrawn;
  }
};

}  // namespace
}  // namespace ngramops::detail

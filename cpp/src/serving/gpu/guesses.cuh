// A small batch would leave most of the card idle while each path takes its steps in turn. So a
// cluster for each node first guesses that node's token, as if the drafts before it were accepted.
// The last cluster to finish records the guesses along the path, for as long as they hold.
//
// A guess holds if the drafts change nothing but the length and the penalties. It waits in the
// node's place in `tokens`, where -1 stands for none.
#pragma once

#include "serving/gpu/path.cuh"

namespace ngramops::detail {
namespace {

inline constexpr int kMaxGuesses = 32;  ///< For one request.

/// Where the cluster goes on once its guess is in: nowhere, unless the first block changes it.
__device__ PathMemory& rest_of_path() {
  NGRAMOPS_SHARED(PathMemory, rest);
  return rest;
}

/// For the thread that has set the path's depth to 0. Lists the drafts that lead to the node, and
/// sets its depth: -1 if they are too many, or if padding or a bad parent is in the way.
__device__ void list_drafts_before(const SamplerVerifyArgs& args, int32_t b, int32_t node) {
  const DraftView& drafts = args.drafts;
  PendingTokens& pending = PendingTokens::get();
  int32_t depth = 0;
  NGRAMOPS_NO_UNROLL
  for (; node > 0; ++depth) {
    const int32_t token = drafts.drafts.ids(b).token(node - 1);
    const int32_t parent = drafts.parents.data ? drafts.parents.ids(b).token(node - 1) : node - 1;
    if ((token < 0) | (parent < 0) | (parent >= node) | (depth == PendingTokens::kCapacity)) break;
    pending.tokens[depth] = token, pending.entries[depth] = -1, node = parent;
  }
  PathMemory::get().depth = node == 0 ? depth : -1;
  StepMemory::get().output_row += depth;
}

/// Once the request is open.
__device__ bool can_guess(const SamplerVerifyArgs& args) {
  const SlotRecord& record = StepMemory::get().record;
  const Request& request = record.request;
  const int32_t depth = PathMemory::get().depth;
  const bool foreseen =
      !(request.has_dry | record.progress.has_passing_bans) & request.penalties_only_lower();
  // In a tree, the nodes of one depth would all store their scores in the same place.
  const bool scores_fit = (request.logprobs < 0) | !args.drafts.parents.data;
  return needs_one_pass(args) & ((depth == 0) | ((depth > 0) & foreseen & scores_fit));
}

/// Draws the node's token and scores it, once the histogram is clear. Returns false for no guess.
/// When it returns, no block reads the slot any more.
template <class Row, class Launch>
__device__ __forceinline__ bool guess(const Launch& launch) {
  if (threadIdx.x == kSelectThreads - 1) rest_of_path().node = -1;
  if (!can_guess(launch.args)) return cluster_sync(), false;
  const int32_t depth = PathMemory::get().depth;
  const int32_t pending = StepMemory::get().record.request.lists_history ? depth : 0;
  load_request<true>(launch.args, depth);
  if (threadIdx.x == 0) PendingTokens::get().count = pending;
  Row::init(launch);
  __syncthreads();
  // No other route can penalise the drafts.
  if (pending > 0 && !Row::takes_top_k_step(launch)) return cluster_sync(), false;
  const bool scanned =
      Row::template draw_and_score<false>(launch, true, [] {}) == Row::Outcome::kScanned;
  if (StepMemory::get().record.request.logprobs >= 0) {
    cluster_sync_all_memory();  // The scores go out before the guess does.
  } else if (scanned) {
    cluster_sync();
  }
  return !scanned || pending == 0;
}

/// For the first block of the last cluster. Returns where the guesses end. If the path ends there
/// too, its results are stored and the node is negative.
__device__ __forceinline__ PathMemory record_guesses(const SamplerVerifyArgs& args, int32_t b) {
  __shared__ struct {
    int32_t token, child;
  } guesses[kMaxGuesses];
  SlotRecord& record = StepMemory::get().record;
  NGRAMOPS_NO_UNROLL
  for (int32_t node = warp_id(); node <= args.drafts.size(); node += kSelectWarps) {
    const int32_t token = as_token(args.tokens[args.output_row(b, node)]);
    const int32_t child = args.drafts.child<WarpTeam>(b, node, token);
    if (lane_id() == 0) guesses[node] = {token, child};
  }
  int32_t node = 0, depth = 0;
  // Each depth's results wait with a lane of the last warp, so that all are stored at once.
  const int32_t own_depth = threadIdx.x - (kSelectThreads - kMaxGuesses);
  int32_t own_node = -1;
  Recorded own;
  for (;; ++depth) {
    __syncthreads();
    if (!record.is_live()) node = -1;
    if (node < 0 || guesses[node].token < 0 ||
        (depth > 0 && (record.progress.has_passing_bans | record.text.is_forced)))
      break;
    const Recorded recorded = record_token(guesses[node].token);
    __syncthreads();
    if (threadIdx.x == 0) record.progress = recorded.progress, record.text = recorded.text;
    if (own_depth == depth) own = recorded, own_node = node;
    node = guesses[node].child;
  }
  if (own_node >= 0) {
    args.store(args.output_row(b, own_depth), guesses[own_node].token, own.progress.finished,
               own.text);
    args.drafts.nodes.ids(b).set(own_depth, own_node);
  }
  if (node < 0) args.end_path<BlockTeam>(b, depth, record.progress.finished, record.text);
  return {b, node, depth};
}

/// Ends a cluster's guess. Returns whether it must go on along the path, from where it now points.
__device__ __forceinline__ bool hand_in_guess(const SamplerVerifyArgs& args, bool has_token) {
  StepMemory& memory = StepMemory::get();
  const int32_t b = PathMemory::get().request;
  // Between them, the clusters do this for every depth.
  if (memory.record.request.logprobs < 0 && cluster_rank() == cluster_size() - 1 && warp_id() == 1)
    args.scores.store_nothing<WarpTeam>(args.output_row(b, PathMemory::get().node));
  if (cluster_rank() == 0) {
    bool is_last = false;
    if (threadIdx.x == 0) {
      const uint32_t others = args.drafts.size();
      args.tokens.set(args.output_row(b, PathMemory::get().node),
                      has_token ? SampleMemory::get().drawn.token : -1);
      is_last = count_arrival(args.view.records[memory.slot].guesses, others) == others;
    }
    open_recorder(args.view);
    const PathMemory reached =
        BlockTeam::any(is_last) ? record_guesses(args, b) : PathMemory{b, -1};
    if (reached.node >= 0 && threadIdx.x < cluster_size()) [[unlikely]]
      map_to_block(threadIdx.x, rest_of_path()) = reached, __threadfence();
  }
  cluster_sync();
  const auto [_, node, depth] = rest_of_path();
  if (node < 0) return false;
  cluster_sync_all_memory();
  store_record_word(load_record_word(args.view, memory.slot));
  point_at(args, b, node, depth);
  __syncthreads();
  return true;
}

}  // namespace
}  // namespace ngramops::detail

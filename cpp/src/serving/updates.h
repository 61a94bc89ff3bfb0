// What each of a sampler's methods but `step` does to its memory. They run under ForEachTeam.
#pragma once

#include "serving/batch_slots.h"
#include "serving/text_follower.h"

namespace ngramops::detail {

/// Puts a record in a slot, and pads the history from its length to `old_length`.
template <class Team>
NGRAMOPS_TEAM void replace_record(const SamplerView& view, int64_t slot, const SlotRecord& record,
                                  int32_t old_length) {
  Team::sync();  // All have read the old one.
  for (int32_t i = record.progress.length + Team::rank(); i < old_length; i += Team::size())
    view.history(slot)[i] = -1;
  if (Team::rank() != 0) return;
  view.records[slot] = record;
  view.lengths[slot] = record.progress.length, view.finished[slot] = record.progress.finished;
  view.prompt_lengths[slot] = record.request.prompt_length;
}

/// Any member may find the fault.
template <class Team>
NGRAMOPS_TEAM void validate_tokens(const SamplerView& view, const char* name, int64_t row,
                                   const Ints& tokens, int64_t size, Fault& fault) {
  for (int64_t i = Team::rank(); i < size; i += Team::size())
    fault.require_index(name, row < 0 ? i : row, tokens[i], INT64_MIN, view.vocab - 1);
}

/// A block of the pool that goes to a lower offset. It may overlap its old place.
struct PoolMove {
  int64_t block;  ///< A slot's own, or past the slots a shared one.
  int64_t from, to, bytes;
};

/// Where a new request's lists go, once other blocks have made way. They move in the launch that
/// adds the request, so that no step can come between.
struct PoolPlace {
  int64_t offset;
  const PoolMove* moves;
  int64_t move_count;

  template <class Team>
  NGRAMOPS_TEAM void make_way(const SamplerView& view) const {
    constexpr int64_t kBytes = kSlotAlignment;
    const auto aligned = [&](int64_t at) {
      return __builtin_assume_aligned(view.pool + at, kBytes);
    };
    for (int64_t m = 0; m < move_count; ++m) {
      const PoolMove move = moves[m];
      for (int64_t first = 0; first < move.bytes; first += kBytes * Team::size()) {
        const int64_t at = first + kBytes * Team::rank();
        Pack<uint32_t> held{};
        if (at < move.bytes) __builtin_memcpy(&held, aligned(move.from + at), kBytes);
        Team::sync();
        if (at < move.bytes) __builtin_memcpy(aligned(move.to + at), &held, kBytes);
      }
      if (Team::rank() != 0) continue;
      const int64_t shared = move.block - view.slots;
      (shared < 0 ? view.records[move.block].request.pool_offset : view.string_offsets[shared]) =
          move.to;
    }
    Team::sync();
  }
};

/// One team a slot, from `first` on.
struct ClearSlots {
  SamplerView view;
  int64_t first;
  bool is_new;  ///< The memory may hold anything.

  template <class Team>
  NGRAMOPS_TEAM void run(int64_t i) const {
    const int32_t length = is_new ? view.max_len : view.records[first + i].progress.length;
    replace_record<Team>(view, first + i, {}, length);
  }
};

/// One team for each kBytes.
struct CopyBytes {
  static constexpr int64_t kBytes = 1 << 16;

  char* target;
  const char* source;
  int64_t bytes;

  template <class Team>
  NGRAMOPS_TEAM void run(int64_t i) const {
    Team::copy(target + i * kBytes, source + i * kBytes, min_of(bytes - i * kBytes, +kBytes));
  }
};

/// One team.
struct AddRequest {
  SamplerView view;
  int64_t slot;
  Request request;
  PoolPlace place;
  const void* lists;
  int64_t shared_block, shared_bytes;  ///< Of banned strings that are new. They follow the lists.
  Ints prompt, output;
  int32_t prompt_size;
  int64_t output_size;
  FaultLog log;

  /// The rule for `check_values`.
  template <class Team>
  NGRAMOPS_TEAM Fault fault(int64_t) const {
    Fault found;
    validate_tokens<Team>(view, "output", -1, output, output_size, found);
    return found;
  }

  template <class Team>
  NGRAMOPS_TEAM void run(int64_t) const {
    place.make_way<Team>(view);
    const int32_t old_length = view.records[slot].progress.length;
    const Fault found = log.enabled() ? fault<Team>(0) : Fault{};
    const int64_t list_bytes = view.lists_of(request).bytes;
    if (list_bytes > 0) Team::copy(view.pool + place.offset, lists, list_bytes + shared_bytes);
    if (shared_bytes > 0 && Team::rank() == 0)
      view.string_offsets[shared_block] = place.offset + list_bytes;
    SlotRecord record{request};
    record.progress.length = record.request.prompt_length = copy_prompt<Team>();

    const SlotView own = SlotView::of(view, slot, request);
    SlotWriter<Team> writer(own, record);
    Team::any(bool(found)) ? writer.fail() : writer.write_history(output, output_size);
    if (!writer.progress().finished) writer.rebuild();
    const TextProgress text = follow_text(view, own, record, writer, 0);
    replace_record<Team>(view, slot, {record.request, writer.progress(), text}, old_length);
    log.report(found);
  }

 private:
  /// Returns its length without padding. It may be in host memory, so several loads are in flight.
  template <class Team>
  NGRAMOPS_TEAM int32_t copy_prompt() const {
    constexpr int kAhead = Team::kLoadsAhead;
    const int32_t size = prompt_size;
    int32_t length = 0;
    for (int32_t first = Team::rank(); first < size; first += kAhead * Team::size()) {
      int32_t held[kAhead];
      NGRAMOPS_UNROLL
      for (int i = 0; i < kAhead; ++i)
        held[i] = as_token(prompt[min_of(first + i * Team::size(), size - 1)]);
      NGRAMOPS_UNROLL
      for (int i = 0; i < kAhead; ++i) {
        const int32_t column = first + i * Team::size();
        if (column >= size) break;
        view.history(slot)[column] = held[i];
        if (held[i] != -1) length = column + 1;
      }
    }
    return size - static_cast<int32_t>(Team::min(size - length));
  }
};

/// One team.
struct ForkRequest {
  SamplerView view;
  int64_t source, target;
  PoolPlace place;
  uint64_t seed;

  template <class Team>
  NGRAMOPS_TEAM void run(int64_t) const {
    place.make_way<Team>(view);
    SlotRecord record = view.records[source];
    const int32_t old_length = view.records[target].progress.length;
    Team::copy(view.pool + place.offset, view.pool + record.request.pool_offset,
               view.lists_of(record.request).bytes);
    Team::copy(view.history(target), view.history(source), int64_t{4} * record.progress.length);
    if (record.is_live()) {
      Team::copy(view.hidden(target), view.hidden(source), 2 * 4 * view.plane_words);
      Team::copy(view.list(target), view.list(source), 8 * record.progress.counted);
    }
    if (record.is_live() && record.request.has_dry) {
      Team::copy(view.entries_of(target), view.entries_of(source),
                 int64_t{4} * record.progress.length);
      Team::copy(view.penalties_of(target), view.penalties_of(source), 4 * record.progress.counted);
    }
    record.request.pool_offset = place.offset, record.request.seed = seed;
    replace_record<Team>(view, target, record, old_length);
  }
};

/// One team a row. It is also the rule for `check_values`.
struct AppendTokens {
  SamplerView view;
  BatchSlots slots;
  Matrix tokens;
  FaultLog log;

  template <class Team>
  NGRAMOPS_TEAM Fault fault(int64_t b) const {
    Fault found;
    slots.validate<Team>(b, found);
    if (slots[b] >= 0) validate_tokens<Team>(view, "tokens", b, row(b), tokens.width, found);
    return found;
  }

  template <class Team>
  NGRAMOPS_TEAM void run(int64_t b) const {
    const int64_t slot = slots[b];
    Fault found;
    slots.validate<Team>(b, found);
    if (!Team::any(bool(found)) && slot >= 0) {
      const SlotRecord record = view.records[slot];
      if (log.enabled()) found = fault<Team>(b);
      const bool faulty = Team::any(bool(found));
      if (record.is_live()) {
        const SlotView own = SlotView::of(view, slot, record.request);
        SlotWriter<Team> writer(own, record);
        faulty ? writer.fail() : writer.append(row(b), tokens.width);
        writer.store(follow_text(view, own, record, writer, record.progress.length));
      }
    }
    log.report(found);
  }

 private:
  NGRAMOPS_HOST_DEVICE Ints row(int64_t b) const {
    const IdSpan ids = tokens.ids(b);
    return {
        .data = ids.data, .stride = 1, .kind = ids.wide ? Ints::Kind::kInt64 : Ints::Kind::kInt32};
  }
};

}  // namespace ngramops::detail

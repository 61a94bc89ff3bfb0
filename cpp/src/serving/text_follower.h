// Follows a SlotWriter's new tokens with the rules that go by text or by sequences: stop strings,
// banned strings, DRY and the thinking budget. Each leaves the slot ready for the next step.
#pragma once

#include "serving/controls.h"
#include "serving/slot_repeats.h"
#include "serving/slot_writer.h"

namespace ngramops::detail {

/// Every member of the team makes each call.
template <class Team>
class TextFollower {
 public:
  /// The writer was made from `record`. The tokens from column `from` on are new.
  NGRAMOPS_TEAM TextFollower(const SamplerView& view, int64_t slot, const SlotRecord& record,
                             SlotWriter<Team>& writer, int32_t from)
      : view_(view),
        slot_(slot),
        request_(record.request),
        controls_(controls_of(view, record.request)),
        writer_(writer),
        text_(record.text),
        from_(from) {}

  NGRAMOPS_TEAM TextProgress run() {
    Team::sync();  // The new tokens and entries are there.
    if (controls_.stop_bytes > 0) find_stop();
    if (writer_.progress().finished) {
      if (text_.stop_number == 0) text_.excess = 0;
      return text_;
    }
    if (controls_.banned_block >= 0) ban_strings();
    if (request_.has_dry) SlotRepeats<Team>(view_, slot_, request_, writer_).follow(from_, text_);
    if (controls_.end_length > 0) follow_thinking();
    return text_;
  }

 private:
  /// Up to this many new tokens, every member feeds them all. More are shared out.
  static constexpr int kMostFedSingly = 4;

  NGRAMOPS_TEAM int32_t length() const { return writer_.progress().length; }
  NGRAMOPS_TEAM ControlLists lists() const { return {&controls_, controls_}; }

  NGRAMOPS_TEAM RowHistory output() const {
    const int32_t prompt = request_.prompt_length;
    return {.tokens = {view_.history(slot_) + prompt, false}, .length = length() - prompt};
  }
  NGRAMOPS_TEAM int32_t first_new_output() const {
    return max_of(from_ - request_.prompt_length, 0);
  }

  NGRAMOPS_TEAM void find_stop() {
    const StringView stops = StringView::in_block(lists().stops, vocabulary_of(view_, controls_));
    const RowHistory text = output();
    int32_t end = first_new_output();
    StringView::Match match;
    if (text.length - end > kMostFedSingly) {
      end = stops.template first_match_end<Team>(0, text,
                                                 clamp_to(request_.min_tokens, end, text.length));
      if (end >= 0) match = stops.match_before(0, text, end);
      text_.stop_node = stops.state_before(0, text, text.length);
    } else {
      while (end < text.length && match.string < 0) {
        match = stops.feed(text_.stop_node, text[end++]);
        if (end <= request_.min_tokens) match = {};
      }
    }
    text_.stop_number = match.string + 1;
    text_.excess = match.string < 0 ? stops.open_bytes(text_.stop_node) : match.excess;
    if (match.string < 0) return;
    Team::sync();  // All have read the tokens that it takes back.
    writer_.stop_at(request_.prompt_length + end, text[end - 1]);
  }

  NGRAMOPS_TEAM void ban_strings() {
    const char* const block = view_.pool + view_.string_offsets[controls_.banned_block];
    const StringView banned = StringView::in_block(block, vocabulary_of(view_, controls_));
    const RowHistory text = output();
    if (text.length - first_new_output() > kMostFedSingly) {
      text_.ban_node = banned.state_before(0, text, text.length);
    } else {
      for (int32_t i = first_new_output(); i < text.length; ++i)
        banned.feed(text_.ban_node, text[i]);
    }
    const auto ban = [&](int32_t token) {
      if (view_.has_token(token)) ban_token<Team>(view_, slot_, token);
    };
    if (writer_.has_reset_planes()) banned.template for_each_containing<Team>(0, ban);
    if (banned.template for_each_completing<Team>(text_.ban_node, ban)) writer_.note_passing_bans();
  }

  /// Whether the history has the first `size` tokens of the sequence just before that column.
  NGRAMOPS_TEAM bool ends_with(int32_t column, const int32_t* sequence, int32_t size) const {
    const int32_t* const first = view_.history(slot_) + column - size;
    while (size > 0 && first[size - 1] == sequence[size - 1]) --size;
    return size == 0;
  }

  /// The greatest number from `low` to `high` that passes the test, or 0.
  template <class Test>
  NGRAMOPS_TEAM static int32_t last_passing(int32_t low, int32_t high, const Test& passes) {
    int32_t own = high - Team::rank();
    while (own >= low && !passes(own)) own -= Team::size();
    return static_cast<int32_t>(~Team::min(~static_cast<uint64_t>(own >= low ? own : 0)));
  }

  NGRAMOPS_TEAM void follow_thinking() {
    const int32_t *const start = lists().start, *const end = lists().end;
    const int32_t start_length = controls_.start_length, end_length = controls_.end_length;
    const auto last_end_of = [&](const int32_t* sequence, int32_t size, int32_t oldest) {
      return last_passing(max_of(from_ + 1, oldest + size), length(),
                          [&](int32_t column) { return ends_with(column, sequence, size); });
    };
    int32_t& since = text_.thinking_since;
    since = max_of(since, last_end_of(start, start_length, 0));
    if (since > 0 && last_end_of(end, end_length, since) > 0) since = 0;
    text_.is_forced = since > 0 && length() - since >= controls_.thinking_budget;
    if (!text_.is_forced) return;
    text_.forced_token =
        end[last_passing(1, min_of(end_length - 1, length() - since),
                         [&](int32_t begun) { return ends_with(length(), end, begun); })];
  }

  const SamplerView& view_;
  const int64_t slot_;
  const Request& request_;
  const Controls& controls_;
  SlotWriter<Team>& writer_;
  TextProgress text_;
  const int32_t from_;
};

template <class Team>
NGRAMOPS_TEAM TextProgress follow_text(const SamplerView& view, int64_t slot,
                                       const SlotRecord& record, SlotWriter<Team>& writer,
                                       int32_t from) {
  if (!record.request.follows_text) return {};
  return TextFollower<Team>(view, slot, record, writer, from).run();
}

}  // namespace ngramops::detail

// Follows a SlotWriter's new tokens with the rules that go by text or by sequences: stop strings,
// banned strings, DRY and the thinking budget. Each leaves the slot ready for the next step.
#pragma once

#include "serving/slot_repeats.h"
#include "serving/slot_writer.h"
#include "serving/token_text.h"

namespace ngramops::detail {

/// Every member of the team makes each call. `kUpkeep` is the writer's.
template <class Team, Upkeep kUpkeep = Upkeep::kAll>
class TextFollower {
 public:
  /// The writer was made from `record`. The tokens from column `from` on are new.
  NGRAMOPS_TEAM TextFollower(const SlotView& slot, const TextRules& rules, const SlotRecord& record,
                             SlotWriter<Team, kUpkeep>& writer, int32_t from)
      : slot_(slot),
        rules_(rules),
        request_(record.request),
        controls_(rules.controls),
        writer_(writer),
        text_(record.text),
        from_(from) {}

  /// For one new token of output, or a failure. `fed` need only be whole after a barrier.
  NGRAMOPS_TEAM TextProgress follow_one(int32_t token, const TokenText& fed) {
    Team::sync();  // The new token and its entry are there.
    if (controls_.stop_bytes > 0) {
      text_.stop_node = fed.stop_node, text_.stop_number = fed.stop_string + 1;
      text_.excess = fed.excess;
      if (fed.stop_string >= 0) writer_.stop_at(length(), token);
    }
    if (ends()) return text_;
    if (controls_.banned_block >= 0) text_.ban_node = fed.ban_node, ban_strings();
    if constexpr (kUpkeep == Upkeep::kAll) {
      if (request_.has_dry) repeats().follow_one(fed.breaks, text_);
      if (request_.has_budget) follow_thinking();
    }
    return text_;
  }

  /// For any new tokens. It reads back as far as a string can be long.
  NGRAMOPS_TEAM TextProgress follow() {
    Team::sync();
    if (controls_.stop_bytes > 0) find_stop();
    if (ends()) return text_;
    if (controls_.banned_block >= 0) {
      const RowHistory text = output();
      text_.ban_node = rules_.banned.state_before(0, text, text.length);
      ban_strings();
    }
    if (request_.has_dry) repeats().follow(from_, writer_.has_sorted_list(), text_);
    if (request_.has_budget) follow_thinking();
    return text_;
  }

 private:
  NGRAMOPS_TEAM bool ends() {
    if (writer_.progress().finished && text_.stop_number == 0) text_.excess = 0;
    return writer_.progress().finished;
  }

  NGRAMOPS_TEAM SlotRepeats<Team> repeats() const { return {slot_, rules_, request_, writer_}; }
  NGRAMOPS_TEAM int32_t length() const { return writer_.progress().length; }

  NGRAMOPS_TEAM RowHistory output() const {
    const int32_t prompt = request_.prompt_length;
    return {.tokens = {slot_.history + prompt, false}, .length = length() - prompt};
  }

  NGRAMOPS_TEAM void find_stop() {
    const StringView& stops = rules_.stops;
    const RowHistory text = output();
    const int32_t since = max_of(from_ - request_.prompt_length, request_.min_tokens);
    const int32_t end =
        stops.template first_match_end<Team>(0, text, clamp_to(since, 0, text.length));
    const auto match = end < 0 ? StringView::Match{} : stops.match_before(0, text, end);
    text_.stop_node = stops.state_before(0, text, text.length);
    text_.stop_number = match.string + 1;
    text_.excess = match.string < 0 ? stops.open_bytes(text_.stop_node) : match.excess;
    if (match.string < 0) return;
    Team::sync();  // All have read the tokens that it takes back.
    writer_.stop_at(request_.prompt_length + end, text[end - 1]);
  }

  NGRAMOPS_TEAM void ban_strings() {
    if (text_.ban_node == 0 && !writer_.has_reset_planes()) return;
    const StringView& banned = rules_.banned;
    const auto ban = [&](int32_t token) {
      if (slot_.has_token(token)) slot_.ban<Team>(token);
    };
    if (writer_.has_reset_planes()) banned.template for_each_containing<Team>(0, ban);
    if (banned.template for_each_completing<Team>(text_.ban_node, ban)) writer_.note_passing_bans();
  }

  /// Whether the history has the first `size` tokens of the sequence just before that column.
  NGRAMOPS_TEAM bool ends_with(int32_t column, const int32_t* sequence, int32_t size) const {
    const int32_t* const first = slot_.history + column - size;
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
    const int32_t *const start = rules_.lists().start, *const end = rules_.lists().end;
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

  const SlotView& slot_;
  const TextRules& rules_;
  const Request& request_;
  const Controls& controls_;
  SlotWriter<Team, kUpkeep>& writer_;
  TextProgress text_;
  const int32_t from_;
};

/// After `add` or `append`.
template <class Team>
NGRAMOPS_TEAM TextProgress follow_text(const SamplerView& view, const SlotView& slot,
                                       const SlotRecord& record, SlotWriter<Team>& writer,
                                       int32_t from) {
  if (!record.request.follows_text) return {};
  TextRules rules{};
  rules.open(view, record.request);
  TextFollower<Team> follower(slot, rules, record, writer, from);
  if (from != record.progress.length || writer.progress().length != from + 1 ||
      writer.has_sorted_list())
    return follower.follow();
  const int32_t token = slot.history[from];
  TokenText fed{};
  for (int part = 0; part < TextRules::kParts; ++part) fed.read(part, rules, record, token);
  return follower.follow_one(token, fed);
}

}  // namespace ngramops::detail

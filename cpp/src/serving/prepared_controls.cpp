#include "serving/prepared_controls.h"

#include <algorithm>
#include <cstring>

#include "masking/penalty.h"

namespace ngramops::detail {
namespace {

using StringList = std::vector<std::string>;

/// Of one request, so that their tables' size fits 32 bits.
constexpr int64_t kMaxFoundBytes = 1 << 20;

void check_found_strings(const Checker& check, const char* name, const StringList& strings) {
  check_strings(check.op(), name, views_of(strings));
  int64_t total = 0;
  for (const std::string& string : strings) total += std::ssize(string);
  if (total > kMaxFoundBytes) check.fail(name, " must have at most 2^20 bytes together");
}

const Vocabulary& require_vocabulary(const Checker& check, const SamplerOptions& options,
                                     const char* name) {
  if (!options.vocabulary) check.fail(name, " needs a sampler that was given a vocabulary");
  return *options.vocabulary;
}

void require_same(const Checker& check, const Vocabulary& ours, const Vocabulary& theirs) {
  const VocabularyTables &a = VocabularyTables::of(ours), &b = VocabularyTables::of(theirs);
  if (&a != &b && (a.size != b.size || a.copies.host() != b.copies.host()))
    check.fail("banned_strings was prepared for another vocabulary than the sampler's");
}

}  // namespace

void check_controls(const RequestParams& params, const char* op) {
  Checker check(op, {});
  check_found_strings(check, "stop", params.stop);
  check_found_strings(check, "dry_breakers", params.dry_breakers);
  if (const auto* list = std::get_if<StringList>(&params.banned_strings)) {
    check_strings(op, "banned_strings", views_of(*list));
  } else {
    const TrieView& trie = StringTables::of(std::get<StringSet>(params.banned_strings)).sizes.trie;
    if (trie.root_count > 1 || !trie.dense_groups)
      check.fail("banned_strings must be a StringSet without groups");
  }
  if (params.thinking_token_budget)
    check.require_range("thinking_token_budget", *params.thinking_token_budget, 0);
  check.per_row("top_n_sigma", params.top_n_sigma, FilterArgs::kMinSigmas, FilterArgs::kMaxSigmas);
  check.per_row("xtc_probability", params.xtc_probability, 0, 1);
  check.per_row("xtc_threshold", params.xtc_threshold, 0, 1);
  check.per_row("dry_multiplier", params.dry_multiplier, 0, kLargestPenalty);
  check.per_row("dry_base", params.dry_base, 1, kLargestPenalty);
  check.require_range("dry_allowed_length", params.dry_allowed_length, 1);
  check.require_range("dry_window", params.dry_window, 0);
}

PreparedControls::PreparedControls(const Checker& check, const SamplerOptions& options,
                                   const RequestParams& params, StringSetCache& cache)
    : options_(options) {
  check_controls(params, check.op());
  const auto up_to_max_len = [&](int64_t tokens) {
    return static_cast<int32_t>(std::min(tokens, options.max_len));
  };
  controls_ = {
      .xtc_probability = Fraction::of(params.xtc_threshold <= 0.5f ? params.xtc_probability : 0),
      .xtc_threshold = Fraction::of(params.xtc_threshold),
      .top_n_sigma = params.top_n_sigma,
      .dry_multiplier = params.dry_multiplier,
      .dry_base = params.dry_base,
      .dry_allowed_length = up_to_max_len(params.dry_allowed_length),
      .dry_window = up_to_max_len(params.dry_window),
      .vocabulary_size = static_cast<int32_t>(options.vocabulary ? options.vocabulary->size() : 0)};

  const bool cuts = params.top_p < 1, has_min_p = params.min_p > 0;
  controls_.min_p_first = params.filter_order == FilterOrder::kMinPFirst && cuts && has_min_p;
  controls_.temperature_last = params.filter_order == FilterOrder::kTemperatureLast &&
                               params.temperature != 1 &&
                               (cuts || has_min_p || controls_.xtc_probability.units > 0);

  const auto prepare = [&](const char* name, const StringList& strings, auto& tables) {
    const Vocabulary& vocabulary = require_vocabulary(check, options, name);
    if (strings.empty()) return 0;
    tables.emplace(vocabulary, views_of(strings), std::nullopt, /*with_bans=*/false);
    return static_cast<int32_t>(tables->block_bytes());
  };
  if (!params.stop.empty()) controls_.stop_bytes = prepare("stop", params.stop, stops_);
  if (params.dry_multiplier > 0)
    controls_.breaker_bytes = prepare("dry_multiplier", params.dry_breakers, breakers_);

  if (const auto* set = std::get_if<StringSet>(&params.banned_strings)) {
    const StringTables& tables = StringTables::of(*set);
    require_same(check, require_vocabulary(check, options, "banned_strings"), tables.vocabulary);
    if (tables.sizes.string_count > 0) banned_ = *set;
  } else if (const auto& list = std::get<StringList>(params.banned_strings); !list.empty()) {
    banned_ = cache.find_or_prepare(require_vocabulary(check, options, "banned_strings"), list);
  }

  if (!params.thinking_token_budget) return;
  if (!options.reasoning)
    check.fail("thinking_token_budget needs a sampler that was given its reasoning sequences");
  controls_.thinking_budget = up_to_max_len(*params.thinking_token_budget);
  controls_.start_length = static_cast<int32_t>(options.reasoning->start.size());
  controls_.end_length = static_cast<int32_t>(options.reasoning->end.size());
}

void PreparedControls::describe(Request& request) const {
  request.has_dry = controls_.dry_multiplier > 0;
  request.lists_history |= request.has_dry;
  request.has_lasting_bans |= banned_.has_value();
  request.reshapes = controls_.top_n_sigma > 0 || controls_.xtc_probability.units > 0 ||
                     controls_.min_p_first || controls_.temperature_last;
  request.has_budget = controls_.end_length > 0;
  request.follows_text = stops_ || banned_ || request.has_dry || request.has_budget;
  request.sizes.biased_penalties = request.has_dry ? request.sizes.biased : 0;
  if (request.reshapes || request.follows_text)
    request.sizes.control_bytes = static_cast<int32_t>(ControlLists(nullptr, controls_).bytes);
}

void PreparedControls::write(char* target, int32_t banned_block) const {
  Controls controls = controls_;
  controls.banned_block = banned_block;
  std::memcpy(target, &controls, sizeof controls);
  const ControlLists lists(target, controls);
  if (controls.end_length > 0) {
    std::ranges::copy(options_.reasoning->start, lists.start);
    std::ranges::copy(options_.reasoning->end, lists.end);
  }
  if (stops_) stops_->write_block(lists.stops);
  if (breakers_) breakers_->write_block(lists.breakers);
}

}  // namespace ngramops::detail

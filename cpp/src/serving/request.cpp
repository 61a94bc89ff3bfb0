#include "serving/request.h"

#include <algorithm>
#include <cstring>

#include "masking/penalty.h"
#include "sampling/args.h"

namespace ngramops {

using namespace detail;

namespace {

/// Times any count it stays finite, so a banned token stays -inf.
constexpr float kLargestCountPenalty = 1e9f;
constexpr int64_t kMaxListed = 1 << 28;

/// Of every list of tokens.
void check_tokens(const Checker& check, const RequestParams& params, int64_t vocab) {
  int64_t listed = 0;
  const auto require = [&](const char* name, int64_t token) {
    require_token(check, name, token, vocab);
    if (++listed > kMaxListed) check.fail("the lists must hold at most 2^28 tokens together");
  };
  for (const auto& entry : params.logit_bias) require("logit_bias", entry.first);
  for (const auto& word : params.bad_words_ids) {
    for (const int64_t token : word) require("bad_words_ids", token);
  }
  for (const int64_t token : params.stop_token_ids) require("stop_token_ids", token);
  for (const int64_t token : params.held_token_ids) require("held_token_ids", token);
  if (!params.allowed_token_ids) return;
  for (const int64_t token : *params.allowed_token_ids) require("allowed_token_ids", token);
}

void check_numbers(const RequestParams& params, const char* op) {
  Checker check(op, {});
  check.per_row("temperature", params.temperature, 0, FilterArgs::kMaxTemperature);
  check.per_row("top_p", params.top_p, 0, 1);
  check.per_row("min_p", params.min_p, 0, 1);
  check.per_row("repetition_penalty", params.repetition_penalty, kLeastRepetition, kLargestPenalty);
  check.per_row("presence_penalty", params.presence_penalty, -kLargestCountPenalty,
                kLargestCountPenalty);
  check.per_row("frequency_penalty", params.frequency_penalty, -kLargestCountPenalty,
                kLargestCountPenalty);
  check.require_range("no_repeat_ngram_size", params.no_repeat_ngram_size, 0);
  if (params.max_tokens) check.require_range("max_tokens", *params.max_tokens, 1);
  check.require_range("min_tokens", params.min_tokens, 0);
  if (params.min_tokens > params.max_tokens.value_or(kNoLimit)) {
    check.fail("min_tokens must be at most max_tokens=", *params.max_tokens, ", got ",
               params.min_tokens);
  }
  if (params.logprobs) check.require_range("logprobs", *params.logprobs, 0, kMaxTopTokens);
  for (const auto& [token, bias] : params.logit_bias) {
    if (!(bias < kInfinity))
      check.fail("logit_bias[", token, "] must be finite or -inf, got ", bias);
  }
  if (params.allowed_token_ids && params.allowed_token_ids->empty())
    check.fail("allowed_token_ids must hold a token, or be omitted");
}

RowParams row_params(const RequestParams& params, int64_t vocab) {
  const SampleArgs args{
      .in = {.width = vocab},
      .filters = {Floats::constant(params.temperature), Floats::constant(params.top_p),
                  Floats::constant(params.min_p), Ints::constant(params.top_k)}};
  RowJob job;
  args.load_params(0, job);
  return job.params;
}

}  // namespace

void RequestParams::check(const char* op) const {
  check_numbers(*this, op);
  check_controls(*this, op);
  check_tokens(Checker(op, {}), *this, kMaxSamplingVocab);
}

void detail::require_token(const Checker& check, const char* name, int64_t token, int64_t vocab) {
  if (token < 0 || token >= vocab)
    check.fail(name, " must hold token ids from 0 to ", vocab - 1, ", got ", token);
}

PreparedRequest::PreparedRequest(const Checker& check, const SamplerOptions& options,
                                 const SamplerView& view, const RequestParams& params,
                                 StringSetCache& cache)
    : controls_(check, options, params, cache) {
  check_numbers(params, check.op());
  check_tokens(check, params, view.vocab);
  if (params.logprobs > options.max_logprobs) {
    check.fail("logprobs must be at most the sampler's max_logprobs=", options.max_logprobs,
               ", got ", *params.logprobs);
  }

  for (const auto& [token, bias] : params.logit_bias) {
    const auto id = static_cast<int32_t>(token);
    bias == -kInfinity ? bans_.push_back(id) : static_cast<void>(biases_[id].bias = bias);
  }
  const auto end_with = [&](const std::vector<int64_t>& tokens, uint32_t flag) {
    for (const int64_t token : tokens) {
      if (flag) end_flags_[static_cast<int32_t>(token)] |= flag;
      if (params.min_tokens > 0) biases_[static_cast<int32_t>(token)].ends = true;
    }
  };
  end_with(options.eos_token_ids, params.ignore_eos ? 0 : Finished::kEnd);
  end_with(params.stop_token_ids, Finished::kStop);
  end_with(params.held_token_ids, 0);

  const auto size_of = [](const auto& list) { return static_cast<int32_t>(list.size()); };
  for (const auto& word : params.bad_words_ids) {
    const int32_t context = size_of(word) - 1;
    if (context == 0) bans_.push_back(static_cast<int32_t>(word[0]));
    if (context <= 0) continue;
    bad_words_.push_back({static_cast<int32_t>(word[context]),
                          static_cast<int32_t>(word[context - 1]), size_of(context_tokens_),
                          context});
    context_tokens_.insert(context_tokens_.end(), word.begin(), word.end() - 1);
  }
  if (params.allowed_token_ids) {
    forbidden_.assign(view.plane_words, ~0u);
    for (const int64_t token : *params.allowed_token_ids)
      forbidden_[token / 32] &= ~(1u << token % 32);
  }

  const auto up_to_max_len = [&](int64_t tokens) {
    return static_cast<int32_t>(std::min<int64_t>(tokens, view.max_len));
  };
  request_ = {.params = row_params(params, view.vocab),
              .sizes = {size_of(biases_), size_of(bad_words_), size_of(context_tokens_),
                        size_of(bans_), size_of(end_flags_), size_of(forbidden_)},
              .repetition = params.repetition_penalty,
              .presence = params.presence_penalty,
              .frequency = params.frequency_penalty,
              .min_tokens = up_to_max_len(params.min_tokens),
              .max_tokens = up_to_max_len(params.max_tokens.value_or(kNoLimit)),
              .ngram_size = up_to_max_len(params.no_repeat_ngram_size),
              .logprobs = static_cast<int32_t>(params.logprobs.value_or(-1)),
              .lists_history = params.repetition_penalty != 1 || params.presence_penalty != 0 ||
                               params.frequency_penalty != 0,
              .has_lasting_bans = !bans_.empty() || !forbidden_.empty()};
  request_.bad_words_span_prompt = params.bad_words_span_prompt;
  controls_.describe(request_);
}

void PreparedRequest::write_lists(void* target, int32_t banned_block) const {
  RequestLists lists(target, request_.sizes);
  if (lists.bytes > 0) std::memset(target, 0, lists.bytes);
  for (const auto& [token, bias] : biases_) *lists.biased++ = {token, 0}, *lists.biases++ = bias;
  for (const auto& [token, flags] : end_flags_) *lists.end_tokens++ = {token, flags};
  std::ranges::copy(bad_words_, lists.bad_words);
  std::ranges::copy(context_tokens_, lists.context_tokens);
  std::ranges::copy(bans_, lists.bans);
  std::ranges::copy(forbidden_, lists.forbidden);
  if (request_.sizes.control_bytes > 0) controls_.write(lists.controls, banned_block);
}

}  // namespace ngramops

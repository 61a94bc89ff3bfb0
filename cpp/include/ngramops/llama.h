// A sampler for llama.cpp, in place of its usual chain. It needs llama.cpp's own header.
#pragma once

#include <llama.h>

#include <algorithm>
#include <limits>
#include <random>
#include <stdexcept>
#include <utility>

#include "ngramops/ngramops.h"

namespace ngramops {

struct LlamaParams {
  /// Its penalties and its order of filters are taken as llama.cpp means them. After a stop token,
  /// a stop string or `max_tokens`, the next token is the model's end token.
  RequestParams request{};
  int32_t penalty_last_n = 64;  ///< How many of the last tokens the penalties see; -1 for all.
};

/// Control tokens have no text.
inline Vocabulary llama_vocabulary(const llama_vocab* vocab) {
  std::vector<std::string> pieces(llama_vocab_n_tokens(vocab));
  for (llama_token token = 0; std::string& piece : pieces) {
    piece.resize(-llama_token_to_piece(vocab, token, nullptr, 0, 0, false));
    llama_token_to_piece(vocab, token++, piece.data(), int32_t(piece.size()), 0, false);
  }
  return Vocabulary(std::vector<std::string_view>(pieces.begin(), pieces.end()));
}

namespace detail {

/// llama.cpp may sample one position twice, and tells afterwards which token it took. So slot 0
/// holds the accepted tokens, and each draw is made in a fork of it.
class LlamaSampler {
 public:
  LlamaSampler(const llama_vocab* vocab, const LlamaParams& params)
      : vocab_(vocab), given_(params), request_(params.request) {
    request_.check("llama_sampler_init");
    if (request_.logprobs) throw std::invalid_argument("llama_sampler_init: omit logprobs");
    options_ = {.slots = 2, .vocab_size = llama_vocab_n_tokens(vocab), .max_logprobs = 0};
    const auto* banned = std::get_if<std::vector<std::string>>(&request_.banned_strings);
    if (!request_.stop.empty() || !banned || !banned->empty() || request_.dry_multiplier > 0)
      options_.vocabulary = llama_vocabulary(vocab);
    for (llama_token token = 0; token < options_.vocab_size; ++token) {
      if (llama_vocab_is_eog(vocab, token)) options_.eos_token_ids.push_back(token);
    }
    if (request_.filter_order == FilterOrder::kDefault)
      request_.filter_order = FilterOrder::kTemperatureLast;
    start();  // It refuses what does not fit the vocabulary.

    // The penalties have a window, so they are the separate op's, and the biases must precede them.
    TokenTrie::Phrases biased{.values = std::vector<float>()};
    for (const auto& [token, bias] : std::exchange(request_.logit_bias, {})) {
      biased.tokens.push_back(static_cast<int32_t>(token)), biased.values->push_back(bias);
      biased.offsets.push_back(std::ssize(biased.tokens));
    }
    biases_.emplace(biased);
    request_.repetition_penalty = 1, request_.presence_penalty = request_.frequency_penalty = 0;
    reset();
  }

  void reset() {
    history_.clear(), prompt_length_.reset(), slots_.reset();
    seed_ = request_.seed ? *request_.seed : uint64_t{std::random_device()()} << 32;
  }

  /// The tokens before a reply's first draw are its prompt.
  void accept(llama_token token) {
    history_.push_back(token);
    if (prompt_length_ && llama_vocab_is_eog(vocab_, token) && !request_.ignore_eos)
      prompt_length_.reset();
    if (!prompt_length_ || std::ssize(history_) >= options_.max_len) slots_.reset();
    if (slots_) slots_->sampler.append(ConstTensorView(&token, DType::kInt32, {1}));
  }

  void apply(llama_token_data_array& candidates) {
    if (!prompt_length_) prompt_length_ = std::ssize(history_);
    const std::span listed(candidates.data, candidates.size);
    const bool in_order = read_row(listed);

    const RequestParams& given = given_.request;
    const int64_t length = std::ssize(history_), window = given_.penalty_last_n;
    const History recent{.tokens = ConstTensorView(history_.data(), DType::kInt32, {1, length}),
                         .starts = window < 0 ? 0 : std::max<int64_t>(length - window, 0)};
    if (!given.logit_bias.empty()) bias_phrases(row(), *biases_, recent, 0, row());
    if (given.repetition_penalty != 1 || given.presence_penalty != 0 ||
        given.frequency_penalty != 0) {
      apply_penalties(row(), recent,
                      {given.repetition_penalty, given.presence_penalty, given.frequency_penalty},
                      row());
    }
    slots().sampler.fork(0, 1, seed_++);
    const Result drawn = step(1, 0);
    const llama_token token =
        drawn.token < 0 && slots_->finished[0] ? llama_vocab_eos(vocab_) : drawn.token;
    const auto chosen = in_order && token >= 0
                            ? listed.begin() + token
                            : std::ranges::find(listed, token, &llama_token_data::id);
    if (chosen == listed.end())
      throw std::runtime_error("ngramops: the logits hold a NaN, or every token is banned");
    chosen->p = 1, candidates.selected = chosen - listed.begin();
  }

  int32_t excess() { return prompt_length_ ? step(0, -1).excess : 0; }

 private:
  struct Slots {
    explicit Slots(const SamplerOptions& options)
        : tokens(2 * options.max_len),
          memory(options.memory_bytes()),
          sampler(options, {{tokens.data(), DType::kInt32, {2, options.max_len}},
                            {lengths, DType::kInt32, {2}},
                            {prompt_lengths, DType::kInt32, {2}},
                            {finished, DType::kUInt8, {2}},
                            {memory.data(), DType::kUInt8, {std::ssize(memory)}}}) {}

    std::vector<int32_t> tokens;
    int32_t lengths[2], prompt_lengths[2];
    uint8_t finished[2];
    std::vector<uint8_t> memory;
    Sampler sampler;
  };

  /// A copy starts empty, and fills its own slots from the history.
  struct OwnSlots : std::unique_ptr<Slots> {
    OwnSlots() = default;
    OwnSlots(const OwnSlots&) : std::unique_ptr<Slots>() {}
  };

  struct Result {
    int32_t token, rank, stop, excess;
    float log_prob;
    uint8_t finished;
  };

  TensorView row() { return {row_.data(), DType::kFloat32, {1, options_.vocab_size}}; }

  /// Returns whether every token is listed at its own index, as it is unless a sampler came before.
  bool read_row(std::span<const llama_token_data> listed) {
    uint32_t misplaced = listed.size() != row_.size();
    for (size_t i = 0, count = misplaced ? 0 : listed.size(); i < count; ++i)
      row_[i] = listed[i].logit, misplaced |= listed[i].id ^ i;
    if (!misplaced) return true;
    std::ranges::fill(row_, -std::numeric_limits<float>::infinity());
    for (const llama_token_data& each : listed) row_.at(each.id) = each.logit;
    return false;
  }

  Slots& slots() { return slots_ ? *slots_ : start(); }

  Slots& start() {
    const int64_t length = std::ssize(history_), prompt = prompt_length_.value_or(length);
    options_.max_len = 2 * length + 1024;
    row_.resize(options_.vocab_size);
    auto made = std::make_unique<Slots>(options_);
    made->sampler.add(0, ConstTensorView(history_.data(), DType::kInt32, {prompt}), request_,
                      ConstTensorView(history_.data() + prompt, DType::kInt32, {length - prompt}));
    slots_.reset(made.release());
    return *slots_;
  }

  Result step(int32_t slot, int32_t logits_row) {
    Result made;
    const auto one = [](int32_t& value) { return TensorView(&value, DType::kInt32, {1}); };
    slots().sampler.step({row(), one(slot), one(logits_row)},
                         {one(made.token),
                          {&made.finished, DType::kUInt8, {1}},
                          {&made.log_prob, DType::kFloat32, {1}},
                          one(made.rank),
                          {nullptr, DType::kInt32, {1, 0}},
                          {nullptr, DType::kFloat32, {1, 0}},
                          one(made.stop),
                          one(made.excess)});
    return made;
  }

  const llama_vocab* vocab_;
  LlamaParams given_;
  RequestParams request_;
  SamplerOptions options_;
  std::optional<TokenTrie> biases_;
  std::vector<int32_t> history_;
  std::optional<int64_t> prompt_length_;  ///< During a reply.
  uint64_t seed_ = 0;                     ///< Of the next draw.
  std::vector<float> row_;
  OwnSlots slots_;
};

inline LlamaSampler& state_of(const llama_sampler* sampler) {
  return *static_cast<LlamaSampler*>(sampler->ctx);
}

inline llama_sampler_i llama_interface = [] {
  llama_sampler_i made{};
  made.name = [](const llama_sampler*) { return "ngramops"; };
  made.accept = [](llama_sampler* own, llama_token token) { state_of(own).accept(token); };
  made.apply = [](llama_sampler* own, llama_token_data_array* all) { state_of(own).apply(*all); };
  made.reset = [](llama_sampler* own) { state_of(own).reset(); };
  made.clone = [](const llama_sampler* own) {
    return ::llama_sampler_init(own->iface, new LlamaSampler(state_of(own)));
  };
  made.free = [](llama_sampler* own) { delete &state_of(own); };
  return made;
}();

}  // namespace detail

/// It selects the token, so it goes last in a chain, or stands alone. `llama_sampler_free` frees
/// it.
inline llama_sampler* llama_sampler_init(const llama_vocab* vocab, const LlamaParams& params) {
  return ::llama_sampler_init(&detail::llama_interface, new detail::LlamaSampler(vocab, params));
}

/// As Step::excess, after the tokens that such a sampler has accepted.
inline int32_t llama_sampler_excess(const llama_sampler* sampler) {
  if (sampler->iface != &detail::llama_interface)
    throw std::invalid_argument("llama_sampler_excess: pass the sampler itself, not its chain");
  return detail::state_of(sampler).excess();
}

}  // namespace ngramops

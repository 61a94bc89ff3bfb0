// Every op on wild values, with value checks off. Each array is an allocation of its exact size, so
// that AddressSanitizer sees any access past it.
#include <cstring>
#include <deque>

#include "arrays.h"

namespace ngramops::test {
namespace {

constexpr Context kUnchecked{.value_checks = ValueChecks::kOff};
constexpr int kWildTrials = 400;

class Wild {
 public:
  explicit Wild(uint64_t seed) : random_(seed) {}

  /// Nothing but the elements of written arrays may have changed.
  ~Wild() {
    for (Block& block : blocks_) {
      for (int64_t row = 0; block.written && block.row_bytes > 0 && row < block.rows; ++row) {
        std::memcpy(&block.before[row * block.pitch], &block.bytes[row * block.pitch],
                    block.row_bytes);
      }
      EXPECT_TRUE(block.bytes == block.before) << "a stray write";
    }
  }

  int64_t below(int64_t limit) { return random_() % limit; }
  bool coin() { return below(2) == 0; }

  template <class T>
  T one_of(std::initializer_list<T> options) {
    return options.begin()[below(options.size())];
  }

  DType float_type() { return one_of({DType::kFloat32, DType::kFloat16, DType::kBFloat16}); }
  DType index_type() { return one_of({DType::kInt32, DType::kInt64}); }

  /// Random bits. The first dimension may be padded.
  TensorView noise(DType dtype, Sizes sizes, bool padded = true) {
    TensorView view(nullptr, dtype, sizes);
    const int64_t item = dtype_size(dtype), rows = view.shape[0],
                  row_bytes = view.strides[0] * item;
    view.strides[0] += padded ? below(3) : 0;
    const int64_t pitch = view.strides[0] * item;
    std::vector<uint8_t> bytes(view.size() == 0 ? 0 : (rows - 1) * pitch + row_bytes);
    for (size_t at = 0; at < bytes.size(); at += 8) {
      const uint64_t word = random_();
      std::memcpy(&bytes[at], &word, std::min<size_t>(8, bytes.size() - at));
    }
    view.data = blocks_.emplace_back(Block{bytes, bytes, rows, row_bytes, pitch}).bytes.data();
    return view;
  }

  /// Lets ops write to the array that was made last.
  TensorView written(const TensorView& last) {
    blocks_.back().written = true;
    return last;
  }

  TensorView out(DType dtype, Sizes sizes) { return written(noise(dtype, sizes)); }

  /// Mostly in 0..limit.
  TensorView ints(Sizes sizes, int64_t limit) {
    I64 values(sizes);
    for (int64_t& value : values.values) {
      value = below(8) ? below(limit + 1)
                       : one_of<int64_t>({-1, -2, limit + 1, INT32_MIN, INT32_MAX, 1ll << 31,
                                          1ll << 32, INT64_MIN, INT64_MAX});
    }
    return converted(values, index_type(), sizes);
  }

  /// Random bits, or values in 0..limit with a few special ones.
  TensorView floats(DType dtype, Sizes sizes, float limit = 4) {
    if (below(6) == 0) return noise(dtype, sizes);
    F32 values(sizes);
    const int64_t rarity = one_of<int64_t>({3, 4 * values.size() + 1});
    for (float& value : values.values) {
      value = below(rarity) ? limit * below(17) / 16
                            : one_of({kInf, -kInf, -kInf, kNaN, -0.0f, 1e-45f, 3e38f, -3e38f});
    }
    return converted(values, dtype, sizes);
  }

  TensorView per_row(float limit) { return floats(DType::kFloat32, {batch}, limit); }

 private:
  struct Block {
    std::vector<uint8_t> bytes, before;
    int64_t rows, row_bytes, pitch;
    bool written = false;
  };

  TensorView converted(const TensorView& values, DType dtype, Sizes sizes) {
    const TensorView view = noise(dtype, sizes);
    cast(values, view);
    blocks_.back().before = blocks_.back().bytes;
    return view;
  }

  std::mt19937_64 random_;
  std::deque<Block> blocks_;

 public:
  const int64_t batch = below(5);
  const int64_t vocab = 1 + below(one_of({4, 70, 1200}));
};

void expect_ids_below(const TensorView& ids, int64_t limit) {
  std::vector<int64_t> values(ids.size());
  TensorView copy = ids;
  copy.data = values.data();
  copy.dtype = DType::kInt64;
  copy.set_contiguous_strides();
  cast(ids, copy);
  for (const int64_t id : values) ASSERT_TRUE(id >= -1 && id < limit) << id << " of " << limit;
}

/// Runs an op into a new array of ids, each of which must be -1 or below `limit`.
template <class Op>
void expect_ids(Wild& wild, Sizes sizes, int64_t limit, const Op& op) {
  const TensorView out = wild.out(wild.index_type(), sizes);
  op(out);
  expect_ids_below(out, limit);
}

void run_wild(void (*body)(Wild&)) {
  for (int seed = 0; seed < kWildTrials && !testing::Test::HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Wild wild(seed);
    body(wild);
  }
}

void wild_embedding(Wild& w) {
  const NgramHash hash =
      w.coin() ? NgramHash::longcat(9, 5, 4, 2, 2, {3}) : NgramHash::qwen(9, 5, 3, 2, 2);
  const int64_t seq = w.below(6), width = 1 + w.below(40), columns = hash.columns();
  Requests requests{.tokens = w.ints({w.batch, seq}, 9),
                    .counts = w.ints({w.batch}, seq),
                    .table = w.written(w.ints({3, 12}, 9)),
                    .rows = w.ints({w.batch}, 2),
                    .positions = w.ints({w.batch}, 12)};
  expect_ids(w, {w.batch, seq, columns}, hash.num_rows(),
             [&](auto& out) { ngram_ids(hash, requests, w.coin(), out, kUnchecked); });
  update_token_table(requests, kUnchecked);

  requests.tokens = w.ints({seq}, 9);
  const EmbeddingTable plain{.weight = w.noise(w.float_type(), {hash.num_rows(), width})};
  ngram_embedding(hash, plain, requests, true, w.out(w.float_type(), {seq, columns * width}),
                  kUnchecked);
  const EmbeddingTable shard{
      .weight = w.noise(w.one_of({DType::kInt8, DType::kFloat8E4M3}), {5, width}),
      .scales = w.floats(w.float_type(), {5}),
      .first_row = w.below(4)};
  embedding(shard, w.ints({seq}, 9), w.out(w.float_type(), {seq, width}), kUnchecked);
}

void wild_masking(Wild& w) {
  static const TokenTrie trie =
      trie_of({{0, 1, 2}, {1}, {1, 1, 1, 1, 3}, {2, INT32_MAX}, {INT32_MAX, 0}, {2, 69}},
              Reals{1, -kInf, kInf, 3e38f, 0, 2}, Ids{0, 0, 1, 0, 1, 0});
  const int64_t length = w.below(w.one_of({8, 300}));
  const auto upto = [&](int64_t limit) { return w.ints({w.batch}, limit); };
  const History past{w.ints({3, length}, w.one_of<int64_t>({2, w.vocab})), upto(2),
                     upto(length / 4), upto(length)};
  const bool in_place = w.coin();
  TensorView logits = w.floats(w.float_type(), {w.batch, w.vocab});
  const TensorView out = in_place ? w.written(logits) : w.out(logits.dtype, {w.batch, w.vocab});

  mask_continuations(logits, trie, past, upto(2), {.reverse = w.coin()}, out, kUnchecked);
  ban_phrases(logits, trie, past, upto(2), out, kUnchecked);
  bias_phrases(logits, trie, past, upto(2), out, kUnchecked);
  allow_phrases(logits, trie, past, upto(2), w.below(w.vocab), out, kUnchecked);
  ban_repeats(logits, past, {upto(4), upto(length), w.ints({w.below(4)}, w.vocab)}, out,
              kUnchecked);
  apply_penalties(logits, past, {w.per_row(2), w.per_row(2), w.per_row(2), upto(length)}, out,
                  kUnchecked);
  expect_ids(w, {w.batch}, length + 1, [&](auto& ends) {
    expect_ids(w, {w.batch}, 6, [&](auto& phrases) {
      find_phrases(trie, past, upto(2), upto(length), ends, phrases, kUnchecked);
    });
  });
  const DraftOptions draft{.count = 1 + w.below(9), .max_n = 1 + w.below(50), .latest = w.coin()};
  expect_ids(w, {w.batch, draft.count}, INT64_MAX,
             [&](auto& ids) { propose_draft(past, draft, ids, kUnchecked); });
}

void wild_sampling(Wild& w) {
  const TensorView logits = w.floats(w.float_type(), {w.batch, w.vocab});
  const SamplingParams params{w.per_row(2), w.ints({w.batch}, w.vocab), w.per_row(1),
                              w.per_row(0.1f)};
  const Randomness seeded{.seed = w.ints({w.batch}, 9), .offset = w.ints({w.batch}, 9)};
  expect_ids(w, {w.batch}, w.vocab,
             [&](auto& out) { sample(logits, params, seeded, out, kUnchecked); });
  expect_ids(w, {w.batch}, w.vocab, [&](auto& out) {
    sample_with_log_probs(logits, params, {.uniform = w.per_row(1)}, out,
                          w.out(DType::kFloat32, {w.batch}), w.out(DType::kFloat32, {w.batch}),
                          kUnchecked);
  });
  filter_logits(logits, params, w.out(logits.dtype, {w.batch, w.vocab}), kUnchecked);
}

Drafts wild_drafts(Wild& w) {
  const int64_t n = w.below(4);
  Drafts given{.drafts = w.ints({w.batch, n}, std::min<int64_t>(w.vocab, 2))};
  if (w.coin()) given.first_rows = w.ints({w.batch}, 5);
  given.logits = w.floats(w.float_type(),
                          given.first_rows ? Sizes{7, w.vocab} : Sizes{w.batch, n + 1, w.vocab});
  if (w.coin()) {
    given.parents = w.ints({w.batch, n}, 1);
  } else if (w.coin()) {
    given.draft_probs = w.floats(w.float_type(), {w.batch, n, w.vocab});
  }
  return given;
}

void wild_speculation(Wild& w) {
  const Drafts drafts = wild_drafts(w);
  const int64_t rows = drafts.drafts.shape[1] + 1, count = w.below(20);
  expect_ids(w, {w.batch, rows}, w.vocab, [&](auto& tokens) {
    verify_draft(drafts, {.temperature = w.per_row(2), .top_n_sigma = w.per_row(2)},
                 {.seed = 1, .offset = 0},
                 {tokens, w.out(w.index_type(), {w.batch}), w.out(w.index_type(), {w.batch, rows})},
                 kUnchecked);
  });
  expect_ids(w, {w.batch, count}, count, [&](auto& parents) {
    propose_tree({w.ints({3, w.below(99)}, 4), w.ints({w.batch}, 2)}, {.count = count},
                 {w.out(DType::kInt64, {w.batch, count}), parents}, kUnchecked);
  });
}

void wild_serving(Wild& w) {
  const TensorView logits = w.floats(w.float_type(), {w.batch, w.vocab});
  const TensorView masks = w.noise(DType::kInt32, {2, w.below(w.vocab / 16 + 2)});
  const auto floats = [&](Sizes sizes) { return w.out(DType::kFloat32, sizes); };
  const auto ids = [&](Sizes sizes) { return w.out(w.index_type(), sizes); };
  apply_bitmask(logits, masks, w.ints({w.batch}, 1), w.out(logits.dtype, {w.batch, w.vocab}),
                kUnchecked);
  expect_ids(w, {w.batch, 3}, w.vocab, [&](auto& top) {
    score_tokens(logits, w.ints({w.batch}, w.vocab), w.per_row(2),
                 {floats({w.batch}), ids({w.batch}), floats({w.batch}), top, floats({w.batch, 3})},
                 kUnchecked);
  });

  SamplerMemory memory(
      {.slots = 3,
       .vocab_size = w.vocab,
       .max_len = 40,
       .max_logprobs = 2,
       .logprobs_mode = w.one_of({LogprobsMode::kRaw, LogprobsMode::kProcessed}),
       .pool_bytes = 6144,
       .vocabulary = Vocabulary(Strings{"a", "", "ab", "b", "ba"}),
       .reasoning = w.vocab > 1 ? Reasoning{{0}, {1, 1}} : Reasoning{{0, 0}, {0}}});
  Sampler sampler(memory.options, memory.arrays);
  const auto token = [&] { return w.below(w.vocab); };
  for (int round = 0; round < 4; ++round) {
    const int64_t slot = w.below(3);
    sampler.add(slot, w.ints({w.below(40)}, w.vocab),
                {.top_k = w.below(4),
                 .frequency_penalty = 1,
                 .no_repeat_ngram_size = w.below(3),
                 .logit_bias = {{token(), 3e38f}, {token(), -kInf}},
                 .bad_words_ids = {{token(), token()}},
                 .min_tokens = 2,
                 .stop_token_ids = {token()},
                 .logprobs = w.below(3),
                 .stop = {"abb"},
                 .banned_strings = std::vector{std::string(1 + w.below(3), 'a')},
                 .thinking_token_budget = w.below(30),
                 .top_n_sigma = w.one_of({0.0f, 1.0f}),
                 .xtc_probability = 0.5f,
                 .dry_multiplier = w.one_of({0.0f, 3e38f}),
                 .dry_allowed_length = 1});
    sampler.fork(slot, (slot + 1) % 3);
    sampler.append(w.ints({w.batch, w.below(30)}, w.vocab), w.ints({w.batch}, 2), kUnchecked);
    expect_ids(w, {w.batch}, w.vocab, [&](auto& tokens) {
      sampler.step(
          {logits, w.ints({w.batch}, 2), w.ints({w.batch}, 2), masks, w.ints({w.batch}, 1)},
          {tokens, w.out(DType::kUInt8, {w.batch}), floats({w.batch}), ids({w.batch}),
           ids({w.batch, 2}), floats({w.batch, 2}), ids({w.batch}), ids({w.batch})},
          kUnchecked);
    });
    const Drafts drafts = wild_drafts(w);
    const StepsArrays steps(w.batch, drafts.drafts.shape[1] + 1, 2);
    sampler.verify({drafts, w.ints({w.batch}, 2), masks, w.ints({w.batch}, 1)}, steps.steps,
                   kUnchecked);
  }
}

void wild_top_p(Wild& w) {
  const TensorView probs = w.floats(w.float_type(), {w.batch, w.vocab}, w.one_of({1e-3f, 2.0f}));
  const TensorView top_p = w.per_row(1), top_k = w.ints({w.batch}, w.vocab),
                   slots = w.ints({w.batch}, 2);
  const int64_t bytes = plan_top_p(w.batch, w.vocab).total_bytes;
  const TopPOptions options{w.one_of({Boundary::kKeep, Boundary::kClip}),
                            w.one_of({TopPMethod::kSelect, TopPMethod::kSort}),
                            w.written(w.noise(DType::kUInt8, {bytes}, false))};
  expect_ids(w, {w.batch}, w.vocab, [&](auto& out) {
    sample_top_p(probs, top_p, top_k, options, {.uniform = w.per_row(1)}, out, kUnchecked);
  });
  expect_ids(w, {w.batch, w.vocab}, w.vocab, [&](auto& out) {
    top_p_tokens(probs, top_p, top_k, *options.workspace, out, kUnchecked);
  });

  StateArrays arrays(3, 4);
  DecodeState& state = arrays.state;
  state.lengths = w.written(w.ints({3}, 4));
  state.configure(
      slots,
      {.top_p = top_p, .top_k = top_k, .max_length = w.ints({w.batch}, 6), .decay = w.per_row(1)},
      kUnchecked);
  expect_ids(w, {w.batch}, w.vocab, [&](auto& out) {
    top_p_step(probs, state, slots, options, {.seed = 1}, out, kUnchecked);
  });
  record_tokens(state, w.ints({w.batch}, 9), w.per_row(1), slots, kUnchecked);
  decay_top_p(state, w.ints({w.batch}, 9), slots, kUnchecked);
  state.reset(slots, kUnchecked);
}

void wild_tensor_ops(Wild& w) {
  const DType real = w.float_type();
  const auto any_type = [&] { return w.one_of({real, DType::kInt8, w.index_type()}); };
  const auto cast_type = [&] {
    return w.one_of({any_type(), DType::kFloat8E4M3, DType::kFloat8E5M2});
  };
  const auto out = [&](DType dtype, int64_t width) { return w.out(dtype, {w.batch, width}); };
  const int64_t width = 3 * w.vocab, k = w.below(width + 1);
  const TensorView x = w.floats(real, {w.batch, width}),
                   any = w.noise(any_type(), {w.batch, width});

  add(any, any, out(any.dtype, width));
  mul_add(any, w.noise(any.dtype, {w.vocab}), w.noise(any.dtype, {3}), out(any.dtype, width));
  cast(w.noise(cast_type(), {w.batch, width}), out(cast_type(), width));
  quantize(x, w.one_of({1e-30f, 0.1f, 3e38f}), w.coin(), out(DType::kInt8, width));
  const std::array parts{out(any.dtype, w.vocab), out(any.dtype, w.vocab), out(any.dtype, w.vocab)};
  split_mod(any, parts);
  split_qkv(any, w.vocab, w.vocab, parts[0], parts[1], parts[2]);
  expect_ids(w, {w.batch}, width, [&](auto& ids) { argmax(x, ids); });
  expect_ids(w, {w.batch, k}, width, [&](auto& ids) {
    topk(x, k, w.one_of({TopKOrder::kValue, TopKOrder::kPosition}), out(real, k), ids);
  });
}

TEST(WildValues, Embedding) { run_wild(wild_embedding); }
TEST(WildValues, Masking) { run_wild(wild_masking); }
TEST(WildValues, Sampling) { run_wild(wild_sampling); }
TEST(WildValues, Serving) { run_wild(wild_serving); }
TEST(WildValues, Speculation) { run_wild(wild_speculation); }
TEST(WildValues, TopP) { run_wild(wild_top_p); }
TEST(WildValues, TensorOps) { run_wild(wild_tensor_ops); }

}  // namespace
}  // namespace ngramops::test

// The sampler for llama.cpp against its stock chain, on the GGUF file that MODEL names.
#include <gtest/gtest.h>
#include <llama-cpp.h>
#include <ngramops/llama.h>

namespace {

using Tokens = std::vector<llama_token>;

class Llama : public testing::Test {
 protected:
  static void SetUpTestSuite() {
    llama_log_set([](ggml_log_level, const char*, void*) {}, nullptr);
    model.reset(llama_model_load_from_file(std::getenv("MODEL"), llama_model_default_params()));
    ASSERT_TRUE(model);
    llama_context_params options = llama_context_default_params();
    options.n_threads = options.n_threads_batch = 1;
    context.reset(llama_init_from_model(model.get(), options));
    vocab = llama_model_get_vocab(model.get());
  }
  static void TearDownTestSuite() { context.reset(), model.reset(); }

  static llama_sampler_ptr ours(const ngramops::LlamaParams& params) {
    return llama_sampler_ptr(ngramops::llama_sampler_init(vocab, params));
  }

  static llama_sampler_ptr chain(std::initializer_list<llama_sampler*> members) {
    llama_sampler_ptr made(llama_sampler_chain_init(llama_sampler_chain_default_params()));
    for (llama_sampler* member : members) llama_sampler_chain_add(made.get(), member);
    return made;
  }

  static Tokens complete(const llama_sampler_ptr& sampler, const std::string& text, int count) {
    Tokens unseen(text.size()), said;
    unseen.resize(llama_tokenize(vocab, text.data(), text.size(), unseen.data(), unseen.size(),
                                 false, false));
    for (const llama_token token : unseen) llama_sampler_accept(sampler.get(), token);
    llama_memory_clear(llama_get_memory(context.get()), false);
    for (int i = 0; i < count; ++i, unseen = {said.back()}) {
      llama_decode(context.get(), llama_batch_get_one(unseen.data(), unseen.size()));
      said.push_back(llama_sampler_sample(sampler.get(), context.get(), -1));
    }
    return said;
  }

  /// From a few candidates, in no order, as a grammar may leave them.
  static llama_token draw(const llama_sampler_ptr& sampler) {
    llama_token_data few[] = {
        {104, 0, 0}, {100, 2, 0}, {102, 1, 0}, {101, 1.5f, 0}, {103, 0.5f, 0}};
    llama_token_data_array candidates{few, std::size(few), -1, false};
    llama_sampler_apply(sampler.get(), &candidates);
    return candidates.data[candidates.selected].id;
  }

  static Tokens draws(const llama_sampler_ptr& sampler, int count) {
    Tokens said(count);
    for (llama_token& token : said) llama_sampler_accept(sampler.get(), token = draw(sampler));
    return said;
  }

  static inline llama_model_ptr model;
  static inline llama_context_ptr context;
  static inline const llama_vocab* vocab;
};

TEST_F(Llama, GreedyOutputEqualsTheStockChains) {
  const std::string prompt = "One and two and three and one and two and three and";
  const Tokens plain = complete(chain({llama_sampler_init_greedy()}), prompt, 12);
  EXPECT_EQ(complete(ours({{.temperature = 0}}), prompt, 12), plain);

  const llama_logit_bias bias{plain[1], -1.5f};
  const char* breakers[] = {"\n", ":", "\"", "*"};
  const Tokens edited =
      complete(chain({llama_sampler_init_logit_bias(llama_vocab_n_tokens(vocab), 1, &bias),
                      llama_sampler_init_penalties(8, 1.2f, 0.3f, 0.1f),
                      llama_sampler_init_dry(vocab, 4096, 0.8f, 1.75f, 2, -1, breakers, 4),
                      llama_sampler_init_greedy()}),
               prompt, 20);
  const ngramops::RequestParams same{.temperature = 0,
                                     .repetition_penalty = 1.2f,
                                     .presence_penalty = 0.1f,
                                     .frequency_penalty = 0.3f,
                                     .logit_bias = {{bias.token, bias.bias}},
                                     .dry_multiplier = 0.8f};
  EXPECT_EQ(complete(ours({same, 8}), prompt, 20), edited);
  EXPECT_NE(Tokens(edited.begin(), edited.begin() + 12), plain);
}

TEST_F(Llama, TheTemperatureComesLastAndEachDrawIsFresh) {
  const auto stock = chain(
      {llama_sampler_init_top_p(0.8f, 0), llama_sampler_init_temp(4), llama_sampler_init_dist(1)});
  const auto own = ours({{.temperature = 4, .top_p = 0.8f, .seed = 1}});
  int counts[2][5] = {};
  for (int i = 0; i < 3000; ++i) ++counts[0][draw(stock) - 100], ++counts[1][draw(own) - 100];
  for (int i = 0; i < 5; ++i) EXPECT_NEAR(counts[1][i], counts[0][i], counts[0][i] / 7) << i;
}

TEST_F(Llama, ACloneGoesOnAlikeAndAResetStartsOver) {
  const auto sampler = ours({{.seed = 5, .no_repeat_ngram_size = 9}});
  const Tokens first = draws(sampler, 1020);
  const llama_sampler_ptr clone(llama_sampler_clone(sampler.get()));
  EXPECT_EQ(draws(clone, 30), draws(sampler, 30));
  llama_sampler_reset(sampler.get());
  EXPECT_EQ(draws(sampler, 1020), first);
}

TEST_F(Llama, AStopEndsTheReplyAndTheNextStartsAnew) {
  const auto sampler = ours({{.temperature = 0, .stop = {"five"}}});
  const ngramops::Vocabulary pieces = ngramops::llama_vocabulary(vocab);
  for (int reply = 0; reply < 2; ++reply) {
    const Tokens said = complete(sampler, "one, two, three, four,", 2);
    EXPECT_EQ(pieces[said[0]], " five");
    EXPECT_EQ(said[1], llama_vocab_eos(vocab));
  }
  complete(sampler, "one, two, three, four,", 1);
  EXPECT_EQ(ngramops::llama_sampler_excess(sampler.get()), 4);
  EXPECT_THROW(ours({{.logit_bias = {{1 << 20, 1}}}}), std::invalid_argument);
}

}  // namespace

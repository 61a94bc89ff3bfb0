// llama.cpp's tokens a second on the CPU, with its stock chain and with ours. The two take turns.
//
//   llama_speed MODEL.gguf THREADS
#include <llama-cpp.h>
#include <ngramops/llama.h>

#include <chrono>
#include <cstdio>

namespace {

constexpr int kPrompt = 64, kTokens = 32, kRounds = 7, kBadTokens = 100;

double now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

/// llama.cpp has no bad words and no stop strings, so its chain bans single tokens and stops at
/// none.
llama_sampler* stock_chain(const llama_vocab* vocab, const ngramops::RequestParams& params) {
  llama_sampler* chain = llama_sampler_chain_init(llama_sampler_chain_default_params());
  std::vector<llama_logit_bias> bans;
  for (const auto& word : params.bad_words_ids) bans.push_back({llama_token(word[0]), -INFINITY});
  for (llama_sampler* member :
       {llama_sampler_init_logit_bias(llama_vocab_n_tokens(vocab), bans.size(), bans.data()),
        llama_sampler_init_penalties(64, params.repetition_penalty, params.frequency_penalty, 0),
        llama_sampler_init_top_k(params.top_k), llama_sampler_init_top_p(params.top_p, 0),
        llama_sampler_init_temp(params.temperature), llama_sampler_init_dist(1)}) {
    llama_sampler_chain_add(chain, member);
  }
  return chain;
}

struct Seconds {
  double total = INFINITY, sampling = INFINITY;
};

void time_reply(llama_context* context, llama_sampler* sampler, std::vector<llama_token> prompt,
                Seconds& least) {
  llama_memory_clear(llama_get_memory(context), false);
  llama_sampler_reset(sampler);
  for (const llama_token token : prompt) llama_sampler_accept(sampler, token);
  llama_decode(context, llama_batch_get_one(prompt.data(), prompt.size()));
  llama_synchronize(context);
  double start = now(), sampling = 0;
  for (int i = 0; i < kTokens; ++i) {
    const double before = now();
    llama_token token = llama_sampler_sample(sampler, context, -1);
    sampling += now() - before;
    llama_decode(context, llama_batch_get_one(&token, 1));
    llama_synchronize(context);
  }
  least = {std::min(least.total, now() - start), std::min(least.sampling, sampling)};
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) return std::fputs("usage: llama_speed MODEL.gguf THREADS\n", stderr), 2;
  llama_log_set([](ggml_log_level, const char*, void*) {}, nullptr);
  const llama_model_ptr model(llama_model_load_from_file(argv[1], llama_model_default_params()));
  if (!model) return std::fprintf(stderr, "cannot load %s\n", argv[1]), 1;
  llama_context_params options = llama_context_default_params();
  options.n_threads = options.n_threads_batch = std::atoi(argv[2]);
  const llama_context_ptr context(llama_init_from_model(model.get(), options));
  const llama_vocab* vocab = llama_model_get_vocab(model.get());

  std::string text;
  while (text.size() < 8 * kPrompt) text += "The keeper lit the lamp, and then he wrote that ";
  std::vector<llama_token> prompt(text.size());
  llama_tokenize(vocab, text.data(), text.size(), prompt.data(), prompt.size(), false, false);
  prompt.resize(kPrompt);

  const ngramops::RequestParams top_p{.temperature = 0.8f, .top_p = 0.9f, .seed = 1};
  ngramops::RequestParams top_k = top_p;
  top_k.top_k = 40;
  ngramops::RequestParams edits = top_k;
  edits.repetition_penalty = 1.1f, edits.frequency_penalty = 0.1f, edits.stop = {"\n\nUser:"};
  for (int i = 0; i < kBadTokens; ++i) edits.bad_words_ids.push_back({1000 + 7 * i});

  std::puts("Settings | Tokens a second: stock | ours | Sampling, us a token: stock | ours");
  for (const auto& [name, params] :
       {std::pair{"top-p", top_p}, {"top-k, top-p", top_k}, {"edits", edits}}) {
    const llama_sampler_ptr stock(stock_chain(vocab, params));
    const llama_sampler_ptr ours(ngramops::llama_sampler_init(vocab, {params}));
    Seconds theirs, own;
    for (int round = 0; round < kRounds; ++round) {
      time_reply(context.get(), stock.get(), prompt, theirs);
      time_reply(context.get(), ours.get(), prompt, own);
    }
    std::printf("%s | %.1f | %.1f | %.0f | %.0f\n", name, kTokens / theirs.total,
                kTokens / own.total, 1e6 * theirs.sampling / kTokens, 1e6 * own.sampling / kTokens);
  }
}

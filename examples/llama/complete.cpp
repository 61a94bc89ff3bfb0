// Completes a prompt with llama.cpp, up to the end of the sentence, and never says "Paris".
//
//   complete MODEL.gguf "The capital of France is"
#include <llama-cpp.h>
#include <ngramops/llama.h>

#include <iostream>

int main(int argc, char** argv) {
  if (argc != 3) return std::cerr << "usage: complete MODEL.gguf PROMPT\n", 2;
  const llama_model_ptr model(llama_model_load_from_file(argv[1], llama_model_default_params()));
  if (!model) return 1;
  const llama_context_ptr context(
      llama_init_from_model(model.get(), llama_context_default_params()));
  const llama_vocab* vocab = llama_model_get_vocab(model.get());
  const llama_sampler_ptr sampler(
      ngramops::llama_sampler_init(vocab, {{.temperature = 0.7f,
                                            .top_p = 0.9f,
                                            .seed = 1,
                                            .repetition_penalty = 1.1f,
                                            .max_tokens = 48,
                                            .stop = {".", "\n\n"},
                                            .banned_strings = std::vector<std::string>{"Paris"}}}));

  const std::string prompt = argv[2];
  std::vector<llama_token> tokens(prompt.size() + 2);
  tokens.resize(llama_tokenize(vocab, prompt.data(), prompt.size(), tokens.data(), tokens.size(),
                               /*add_special=*/true, /*parse_special=*/true));
  for (const llama_token token : tokens) llama_sampler_accept(sampler.get(), token);

  const ngramops::Vocabulary pieces = ngramops::llama_vocabulary(vocab);
  std::string held;
  while (llama_decode(context.get(), llama_batch_get_one(tokens.data(), tokens.size())) == 0) {
    tokens = {llama_sampler_sample(sampler.get(), context.get(), -1)};
    if (llama_vocab_is_eog(vocab, tokens[0])) return std::cout << '\n', 0;
    held += pieces[tokens[0]];
    const size_t ready = held.size() - ngramops::llama_sampler_excess(sampler.get());
    std::cout << held.substr(0, ready) << std::flush;
    held.erase(0, ready);
  }
  return 1;
}

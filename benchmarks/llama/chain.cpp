// One sampling step with penalties and biases, by llama.cpp's chain and by a Sampler. It needs no
// model. The two take turns, and each keeps its best round.
#include <llama-cpp.h>
#include <ngramops/ngramops.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <numeric>
#include <random>

namespace {

using namespace ngramops;

constexpr int32_t kVocab = 151'936, kHistory = 4096, kRows = 20, kRounds = 9, kBiases = 16;
constexpr int32_t kMaxLen = kHistory + kRows * kRounds + 1;

/// As the `llm` rows of the other benchmarks.
std::vector<float> make_row(std::mt19937& random) {
  const float slope = std::uniform_real_distribution(1.15f, 2.6f)(random);
  std::normal_distribution noise(0.0f, 0.5f);
  std::vector<float> row(kVocab);
  for (int rank = 0; rank < kVocab; ++rank)
    row[rank] = 20 - slope * std::log(rank + 1.0f) + noise(random);
  std::ranges::shuffle(row, random);
  return row;
}

template <class Draw>
double microseconds(const std::vector<std::vector<float>>& rows, const Draw& draw) {
  const auto start = std::chrono::steady_clock::now();
  for (const std::vector<float>& row : rows) draw(row);
  const std::chrono::duration<double, std::micro> spent = std::chrono::steady_clock::now() - start;
  return spent.count() / rows.size();
}

}  // namespace

int main() {
  std::mt19937 random(0);
  std::vector<std::vector<float>> rows(kRows);
  std::ranges::generate(rows, [&] { return make_row(random); });
  std::vector<int32_t> history(kHistory);
  std::uniform_real_distribution log_rank(0.0, std::log(kVocab));
  std::ranges::generate(history, [&] { return int32_t(std::exp(log_rank(random))) - 1; });

  RequestParams params{.temperature = 0.8f, .top_k = 50, .top_p = 0.9f, .seed = 1};
  params.repetition_penalty = 1.1f, params.presence_penalty = params.frequency_penalty = 0.1f;
  std::vector<llama_logit_bias> biases;
  for (int32_t token = 0; token < kBiases; ++token)
    biases.push_back({9000 * token, 1}), params.logit_bias[9000 * token] = 1;

  const llama_sampler_ptr chain(llama_sampler_chain_init(llama_sampler_chain_default_params()));
  for (llama_sampler* member : {llama_sampler_init_logit_bias(kVocab, kBiases, biases.data()),
                                llama_sampler_init_penalties(kHistory, 1.1f, 0.1f, 0.1f),
                                llama_sampler_init_top_k(50), llama_sampler_init_temp(0.8f),
                                llama_sampler_init_top_p(0.9f, 0), llama_sampler_init_dist(1)}) {
    llama_sampler_chain_add(chain.get(), member);
  }
  for (const int32_t token : history) llama_sampler_accept(chain.get(), token);
  std::vector<llama_token_data> candidates(kVocab);
  const auto by_chain = [&](const std::vector<float>& row) {
    for (int32_t token = 0; token < kVocab; ++token) candidates[token] = {token, row[token], 0};
    llama_token_data_array all{candidates.data(), candidates.size(), -1, false};
    llama_sampler_apply(chain.get(), &all);
    llama_sampler_accept(chain.get(), all.data[all.selected].id);
  };

  const SamplerOptions options{
      .slots = 1, .vocab_size = kVocab, .max_len = kMaxLen, .max_logprobs = 0};
  std::vector<int32_t> tokens(kMaxLen);
  std::vector<uint8_t> memory(options.memory_bytes());
  int32_t ints[6];
  uint8_t flags[2];
  float log_prob;
  const auto one = [&](int i) { return TensorView(ints + i, DType::kInt32, {1}); };
  Sampler sampler(options, {{tokens.data(), DType::kInt32, {1, kMaxLen}},
                            one(0),
                            one(1),
                            {flags, DType::kUInt8, {1}},
                            {memory.data(), DType::kUInt8, {std::ssize(memory)}}});
  sampler.add(0, ConstTensorView(history.data(), DType::kInt32, {kHistory}), params);
  const auto by_sampler = [&](const std::vector<float>& row) {
    sampler.step({ConstTensorView(row.data(), DType::kFloat32, {1, kVocab})},
                 {one(2),
                  {flags + 1, DType::kUInt8, {1}},
                  {&log_prob, DType::kFloat32, {1}},
                  one(3),
                  {nullptr, DType::kInt32, {1, 0}},
                  {nullptr, DType::kFloat32, {1, 0}},
                  one(4),
                  one(5)});
  };

  double stock = INFINITY, ours = INFINITY;
  for (int round = 0; round < kRounds; ++round) {
    stock = std::min(stock, microseconds(rows, by_chain));
    ours = std::min(ours, microseconds(rows, by_sampler));
  }
  std::printf("Microseconds a step: llama.cpp %.0f, ngramops %.0f\n", stock, ours);
  return ints[0] == kMaxLen - 1 ? 0 : 1;  // Every step drew a token.
}

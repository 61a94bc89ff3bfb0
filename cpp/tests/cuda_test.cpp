// The same calls on both devices must leave the same bytes in every array.
#include <cuda_runtime_api.h>

#include <functional>

#include "arrays.h"

namespace ngramops::test {
namespace {

using Bytes = std::vector<uint8_t>;

void require(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

/// Copies contiguous arrays to one device, and reads them all back.
class Copies {
 public:
  explicit Copies(Device device) : device_(device) {
    if (device.is_cuda()) require(cudaStreamCreate(&stream_));
  }

  ~Copies() {
    for (void* data : on_gpu_) cudaFree(data);
    if (stream_) cudaStreamDestroy(stream_);
  }

  TensorView operator()(TensorView view) {
    const auto* first = static_cast<const uint8_t*>(view.data);
    Bytes& bytes = on_host_.emplace_back(first, first + view.size() * dtype_size(view.dtype));
    view.data = bytes.data();
    view.device = device_;
    if (device_.is_cuda()) {
      require(cudaMalloc(&view.data, bytes.size()));
      on_gpu_.push_back(view.data);
      require(cudaMemcpy(view.data, bytes.data(), bytes.size(), cudaMemcpyHostToDevice));
    }
    return view;
  }

  Context context() const { return {.stream = stream_}; }

  /// On the GPU, captures the calls in a graph and launches that.
  void replay(const std::function<void()>& calls) {
    if (!device_.is_cuda()) return calls();
    cudaGraph_t graph;
    cudaGraphExec_t runnable;
    require(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeGlobal));
    calls();
    require(cudaStreamEndCapture(stream_, &graph));
    require(cudaGraphInstantiateWithFlags(&runnable, graph, 0));
    require(cudaGraphLaunch(runnable, stream_));
    require(cudaStreamSynchronize(stream_));
    require(cudaGraphExecDestroy(runnable));
    require(cudaGraphDestroy(graph));
  }

  const std::vector<Bytes>& read_back() {
    for (size_t i = 0; i < on_gpu_.size(); ++i) {
      require(
          cudaMemcpy(on_host_[i].data(), on_gpu_[i], on_host_[i].size(), cudaMemcpyDeviceToHost));
    }
    return on_host_;
  }

 private:
  Device device_;
  cudaStream_t stream_ = nullptr;  // A blocking stream: it is ordered with cudaMemcpy.
  std::vector<Bytes> on_host_;
  std::vector<void*> on_gpu_;
};

class Cuda : public testing::Test {
 protected:
  static constexpr int64_t kBatch = 3;

  void SetUp() override {
    if (cuda_device_count() == 0) GTEST_SKIP() << "needs a GPU";
  }

  static void expect_same(const std::function<void(Copies&, int64_t size)>& body) {
    for (const int64_t size : kAwkwardSizes) {
      Copies cpu(Device::cpu()), gpu(Device::cuda());
      body(cpu, size);
      body(gpu, size);
      const std::vector<Bytes>&wanted = cpu.read_back(), &got = gpu.read_back();
      for (size_t i = 0; i < wanted.size(); ++i) {
        EXPECT_TRUE(got[i] == wanted[i]) << "array " << i << " at size " << size;
      }
    }
  }

  const NgramHash hash = NgramHash::longcat(100, 101, 4, 2, 2);
  const TokenTrie trie = trie_of({{0, 1, 2}, {1, 5}, {2, 6}, {0, 30}, {3}});
};

TEST_F(Cuda, NgramsEqualTheCpus) {
  expect_same([&](Copies& put, int64_t seq) {
    const Requests requests{.tokens = put(random_array<I32>({kBatch, seq}, 100)),
                            .table = put(random_array<I64>({kBatch, seq + 5}, 100)),
                            .positions = 5};
    const EmbeddingTable table{.weight = put(random_array<F32>({hash.num_rows(), 5}, 1000))};
    ngram_ids(hash, requests, true, put(I32{kBatch, seq, hash.columns()}), put.context());
    ngram_embedding(hash, table, requests, false, put(F32{kBatch, seq, 5 * hash.columns()}),
                    put.context());
  });
}

TEST_F(Cuda, SelectionEqualsTheCpus) {
  expect_same([&](Copies& put, int64_t vocab) {
    const TensorView x = put(random_array<F32>({kBatch, vocab}, 200, 0.005));
    const int64_t k = std::min<int64_t>(vocab, 50);
    const Context context = put.context();
    filter_logits(x, {.temperature = 0.1f, .top_p = 0.9f}, put(F32{kBatch, vocab}), context);
    sample_top_p(x, 0.9f, 0, {}, {.seed = 1, .offset = 2}, put(I32{kBatch}), context);
    argmax(x, put(I64{kBatch}), context);
    topk(x, k, TopKOrder::kValue, put(F32{kBatch, k}), put(I32{kBatch, k}), context);
    cast(x, put(BF16Bits{kBatch, vocab}), context);
  });
}

TEST_F(Cuda, ACapturedDecodeStepEqualsTheCpus) {
  expect_same([&](Copies& put, int64_t vocab) {
    const TensorView logits = put(random_array<F32>({kBatch, vocab}, 97, 0.125));
    const TensorView tokens = put(I32{kBatch}), ends = put(I32{kBatch}), found = put(I32{kBatch});
    const History history{.tokens = put(random_array<I32>({kBatch, 300}, 3))};
    const Context context = put.context();
    put.replay([&] {
      apply_penalties(logits, history, {.repetition = 1.3f, .frequency = 0.01f}, logits, context);
      ban_phrases(logits, trie, history, 0, logits, context);
      ban_repeats(logits, history, {.n = 6}, logits, context);
      sample(logits, {.top_p = 0.9f}, {.seed = 1, .offset = 2}, tokens, context);
      find_phrases(trie, history, 0, 0, ends, found, context);
    });
  });
}

TEST_F(Cuda, ACapturedSamplerEqualsTheCpus) {
  expect_same([&](Copies& put, int64_t vocab) {
    const TensorView logits = put(random_array<F32>({kBatch, vocab}, 97, 0.125));
    const SamplerMemory host({.slots = kBatch, .vocab_size = vocab, .max_len = 400});
    const StepArrays made(kBatch, host.options.max_logprobs);
    const Step out{put(made.tokens), put(made.finished),   put(made.log_probs),
                   put(made.ranks),  put(made.top_tokens), put(made.top_log_probs),
                   put(made.stops),  put(made.excess)};
    Copies scratch(logits.device);
    const Context context = put.context();
    Sampler sampler(host.options,
                    {put(host.tokens), put(host.lengths), put(host.prompt_lengths),
                     put(host.finished), scratch(host.memory)},
                    context);
    sampler.add(0, random_array<I32>({300}, 50),
                {.top_p = 0.9f, .seed = 1, .repetition_penalty = 1.3f, .logprobs = 3}, {}, context);
    sampler.fork(0, 2, {}, context);
    put.replay([&] {
      for (int i = 0; i < 3; ++i) sampler.step({logits}, out, context);
    });
  });
}

TEST_F(Cuda, TheSortIgnoresAnErrorThatTheCallerLeftBehind) {
  expect_same([&](Copies& put, int64_t vocab) {
    const TensorView probs = put(random_array<F32>({kBatch, vocab}, 200, 0.005));
    Copies scratch(probs.device);
    const TensorView workspace = scratch(U8{plan_top_p(kBatch, vocab).total_bytes});
    const TensorView out = put(I32{kBatch, vocab});
    EXPECT_NE(cudaSetDevice(-1), cudaSuccess);
    top_p_tokens(probs, 0.9f, 0, workspace, out, put.context());
  });
  cudaGetLastError();
}

TEST_F(Cuda, AKernelsFaultIsThrownOnce) {
  Copies put(Device::cuda());
  const auto weight = put(F32{4, 1}), ids = put(I32({1}, {9})), out = put(F32{1, 1});
  embedding({.weight = weight}, ids, out, put.context());
  EXPECT_ERROR(std::out_of_range, "embedding: ids[0] must be at most 3", raise_pending_errors());
  EXPECT_NO_THROW(raise_pending_errors());
  EXPECT_EQ(put.read_back().back(), Bytes(4, 0xff));
}

TEST_F(Cuda, PageableWeightsMustBePinned) {
  Copies put(Device::cuda());
  EXPECT_REFUSED("pin it", embedding({.weight = F32{4, 2}}, put(I32({1}, {0})), put(F32{1, 2})));
}

}  // namespace
}  // namespace ngramops::test

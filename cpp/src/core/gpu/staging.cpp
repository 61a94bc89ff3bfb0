// Freeing pinned memory waits for the whole GPU, so blocks are kept, in a queue for each size.
#include "core/gpu/staging.h"

#include <algorithm>
#include <array>
#include <deque>

#include "core/gpu/checked.h"

namespace ngramops::detail::cuda {

struct StagingBuffer::Block {
  std::byte* data;
  Event last_use;  ///< Null before the first.
};

namespace {

constexpr size_t kSmallestBlock = 4096, kSmallestAllocation = 1 << 20;

struct Queues {
  std::mutex mutex;
  std::array<std::deque<StagingBuffer::Block*>, 64> by_size;  ///< The longest idle is first.
};

Queues& queues_of(Stream stream) {
  static PerDevice<Queues*> queues;
  return *queues.get(stream, [] { return new Queues; });
}

}  // namespace

StagingBuffer::StagingBuffer(Stream stream, size_t bytes)
    : stream_(stream), size_class_(bit_width(std::max(bytes, kSmallestBlock) - 1)) {
  Queues& queues = queues_of(stream);
  const DeviceGuard guard(stream);
  const RelaxedCapture relaxed;
  const std::lock_guard lock(queues.mutex);
  auto& queue = queues.by_size[size_class_];
  if (queue.empty() ||
      (queue.front()->last_use && !has_completed(stream.op, queue.front()->last_use))) {
    const size_t each = size_t{1} << size_class_, total = std::max(each, kSmallestAllocation);
    void* memory = nullptr;  // With unified addressing, the GPU uses the host's pointer.
    check(stream.op, cudaHostAlloc(&memory, total, cudaHostAllocMapped));
    for (size_t at = 0; at < total; at += each)
      queue.push_front(new Block{static_cast<std::byte*>(memory) + at});
  }
  block_ = queue.front();
  if (!block_->last_use) block_->last_use = make_event(stream.op);
  queue.pop_front();
  data_ = block_->data;
}

StagingBuffer::~StagingBuffer() {
  try {
    const DeviceGuard guard(stream_);
    check(stream_.op, cudaEventRecord(block_->last_use.get(), handle_of(stream_)));
    Queues& queues = queues_of(stream_);
    const std::lock_guard lock(queues.mutex);
    queues.by_size[size_class_].push_back(block_);
  } catch (const std::exception&) {
    // The context is lost. The block is not used again.
  }
}

}  // namespace ngramops::detail::cuda

// A stream is touched only during a call on it, because it may be destroyed or be capturing by the
// time that the memory is dropped. So uses leave events behind, and dropped memory waits in a list
// until they have completed. The host polls them: a stream that waited for them could hold up
// others in its hardware queue.
#include "core/gpu/memory.h"

#include <algorithm>
#include <list>
#include <mutex>
#include <utility>
#include <vector>

#include "core/gpu/checked.h"

namespace ngramops::detail::cuda {
namespace {

/// Keeps a server's per-request tries from mapping new pages after each synchronisation.
constexpr uint64_t kPoolBytesKept = 32 << 20;

/// Only allocations, uploads and frees go on this stream, so it never waits for a caller's work.
struct Pool {
  cudaMemPool_t memory;
  cudaStream_t stream;
};

const Pool& pool_of(const char* op, int device) {
  static PerDevice<Pool> pools;
  return pools.get({op, device, nullptr}, [&] {
    Pool pool;
    const cudaMemPoolProps properties{.allocType = cudaMemAllocationTypePinned,
                                      .location = {cudaMemLocationTypeDevice, device}};
    uint64_t kept = kPoolBytesKept;
    check(op, cudaMemPoolCreate(&pool.memory, &properties));
    check(op, cudaMemPoolSetAttribute(pool.memory, cudaMemPoolAttrReleaseThreshold, &kept));
    check(op, cudaStreamCreateWithFlags(&pool.stream, cudaStreamNonBlocking));
    return pool;
  });
}

}  // namespace

struct Memory::Allocation {
  struct LastUse {
    std::optional<uint64_t> stream_id;
    Event event;
  };

  int device;
  size_t bytes;
  std::shared_ptr<const void> source;  ///< An upload may read it after the call has returned.
  void* data = nullptr;
  Event filled;
  std::atomic<bool> known_filled = false, dropped = false;
  uint32_t holders = 0;  ///< A bit for each of HoldingStreams, whose lock guards it.
  std::mutex mutex;
  std::vector<LastUse> last_uses;

  /// Takes over the event of a finished stream where it can, so that the list stays short.
  void record_use(Stream stream, std::optional<uint64_t> stream_id) {
    const DeviceGuard guard(stream);
    const std::lock_guard lock(mutex);
    auto use =
        stream_id ? std::ranges::find(last_uses, stream_id, &LastUse::stream_id) : last_uses.end();
    if (use == last_uses.end()) {
      const RelaxedCapture relaxed;
      use = std::ranges::find_if(last_uses,
                                 [&](auto& old) { return has_completed(stream.op, old.event); });
      if (use == last_uses.end()) use = last_uses.insert(use, {stream_id, make_event(stream.op)});
      use->stream_id = stream_id;
    }
    check(stream.op, cudaEventRecord(use->event.get(), handle_of(stream)));
  }

  bool free_if_idle() {
    constexpr const char* kOp = "free";
    if (data == nullptr) return true;
    const DeviceGuard guard({kOp, device, nullptr});
    const auto idle = [](const LastUse& use) { return has_completed(kOp, use.event); };
    if (!has_completed(kOp, filled) || !std::ranges::all_of(last_uses, idle)) return false;
    check(kOp, cudaFreeAsync(data, pool_of(kOp, device).stream));
    return true;
  }
};

namespace {

using Allocation = Memory::Allocation;

/// CUDA's own thread adds to it when a graph is destroyed, so no CUDA call is made under its lock.
struct Retired {
  std::mutex mutex;
  std::list<std::unique_ptr<Allocation>> allocations;
  std::atomic<bool> any = false;
};

Retired& retired() {
  static auto* list = new Retired;  // Graphs can outlive static objects.
  return *list;
}

void retire(Allocation* allocation) {
  const std::lock_guard lock(retired().mutex);
  retired().allocations.emplace_back(allocation);
  retired().any = true;
}

/// Recording an event takes a fifth of a call's host time. So a stream instead holds the memory
/// that it has used, and records the event at its first use of any memory after a drop. A stream
/// that is never used again holds on for ever, so only a few streams do this, and only for small
/// tables.
class HoldingStreams {
 public:
  static HoldingStreams& get() {
    static auto* streams = new HoldingStreams;
    return *streams;
  }

  void count_drop() { ++drops_; }

  /// Returns false if the caller must record the event.
  bool hold(Stream stream, uint64_t id, const std::shared_ptr<Allocation>& used) {
    const std::lock_guard lock(mutex_);
    auto holder = std::ranges::find(holders_, std::pair(stream.device, id), &Holder::stream);
    if (holder == holders_.end()) {
      if (holders_.size() == kMaxStreams) return false;
      holder = holders_.insert(holder, {{stream.device, id}});
    }
    if (const uint64_t drops = drops_; std::exchange(holder->drops_seen, drops) != drops) {
      auto& held = holder->held;
      const auto dropped = std::ranges::partition(held, [](auto& each) { return !each->dropped; });
      for (const auto& each : dropped) each->record_use(stream, id);
      held.erase(dropped.begin(), dropped.end());
    }
    if (used->bytes > kMaxBytes) return false;
    const uint32_t bit = 1u << (holder - holders_.begin());
    if (!(used->holders & bit)) holder->held.push_back(used);
    used->holders |= bit;
    return true;
  }

 private:
  static constexpr size_t kMaxStreams = 8, kMaxBytes = 16 << 20;

  struct Holder {
    std::pair<int, uint64_t> stream;
    uint64_t drops_seen = 0;
    std::vector<std::shared_ptr<Allocation>> held;
  };

  std::mutex mutex_;
  std::vector<Holder> holders_;
  std::atomic<uint64_t> drops_ = 0;
};

void keep_until_done(Stream stream, const std::shared_ptr<Allocation>& used, bool is_last_use) {
  // The default stream is never captured or destroyed.
  const std::optional<uint64_t> id = stream.handle == nullptr ? 0 : eager_stream_id(stream);
  if (!id) {
    const DeviceGuard guard(stream);
    if (retain_if_capturing(stream, used)) return;
  }
  if (is_last_use || !id || !HoldingStreams::get().hold(stream, *id, used))
    used->record_use(stream, id);
}

}  // namespace

void free_retired_memory() noexcept {
  Retired& list = retired();
  if (!list.any) return;
  decltype(list.allocations) taken;
  {
    const std::lock_guard lock(list.mutex);
    taken.swap(list.allocations);
    list.any = false;
  }
  const RelaxedCapture relaxed;
  // Stopping at the first that is busy keeps a call's cost flat, however many are waiting.
  for (; !taken.empty(); taken.pop_front()) {
    try {
      if (!taken.front()->free_if_idle()) break;
    } catch (const std::exception&) {
      // The context is lost, and its memory with it.
    }
  }
  if (taken.empty()) return;
  const std::lock_guard lock(list.mutex);
  list.allocations.splice(list.allocations.begin(), taken);
  list.any = true;
}

Memory::Memory(const char* op, int device, size_t bytes, std::shared_ptr<const void> source)
    : allocation_(new Allocation{device, bytes, std::move(source)}, retire) {
  const DeviceGuard guard({op, device, nullptr});
  const RelaxedCapture relaxed;
  const Pool& pool = pool_of(op, device);
  Allocation& own = *allocation_;
  own.filled = make_event(op);
  check(op, cudaMallocFromPoolAsync(&data_, std::max<size_t>(bytes, 1), pool.memory, pool.stream));
  own.data = data_;
  if (own.source) {
    check(op, cudaMemcpyAsync(data_, own.source.get(), bytes, cudaMemcpyHostToDevice, pool.stream));
  }
  check(op, cudaEventRecord(own.filled.get(), pool.stream));
}

Memory::~Memory() {
  allocation_->dropped = true;
  HoldingStreams::get().count_drop();
  allocation_.reset();
  free_retired_memory();
}

void Memory::begin_use(Stream stream) const {
  Allocation& own = *allocation_;
  if (own.known_filled) return;
  const DeviceGuard guard(stream);
  const RelaxedCapture relaxed;
  // A graph cannot depend on work outside its capture. This waits only for the library's uploads.
  if (is_capturing(stream)) check(stream.op, cudaEventSynchronize(own.filled.get()));
  if (has_completed(stream.op, own.filled)) {
    own.known_filled = true;
  } else {
    check(stream.op, cudaStreamWaitEvent(handle_of(stream), own.filled.get(), 0));
  }
}

void Memory::end_use(Stream stream) const { keep_until_done(stream, allocation_, false); }

void Memory::end_last_use(Stream stream) const noexcept {
  try {
    keep_until_done(stream, allocation_, true);
  } catch (const std::exception&) {
    new std::shared_ptr(allocation_);
  }
}

}  // namespace ngramops::detail::cuda

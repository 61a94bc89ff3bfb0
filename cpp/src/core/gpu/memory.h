// The library's own device memory: prepared tables, and results that no framework can allocate.
#pragma once

#include <memory>

#include "core/gpu/runtime.h"

namespace ngramops::detail::cuda {

/// Outlives this object for as long as queued work or a captured graph can use it. No member waits
/// for other work on the GPU, or disturbs a capture in any thread. Thread-safe.
class Memory {
 public:
  /// Starts to fill it from `source`, if that is given.
  Memory(const char* op, int device, size_t bytes, std::shared_ptr<const void> source = nullptr);
  Memory(const Memory&) = delete;
  Memory& operator=(const Memory&) = delete;
  ~Memory();

  void* data() const { return data_; }

  /// Orders later work on the stream after the allocation and the filling.
  void begin_use(Stream stream) const;

  /// Keeps the memory until the stream has done the work that it has now. If that work is being
  /// captured, the graph keeps it.
  void end_use(Stream stream) const;

  /// `end_use` for a destructor. If CUDA fails, as it does at exit, the memory is never freed.
  void end_last_use(Stream stream) const noexcept;

  struct Allocation;

 private:
  std::shared_ptr<Allocation> allocation_;
  void* data_ = nullptr;
};

/// Frees dropped memory whose last use has ended. It costs one load if there is none.
void free_retired_memory() noexcept;

}  // namespace ngramops::detail::cuda

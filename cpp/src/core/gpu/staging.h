// Host memory through which a call hands data to its kernel, without waiting for the GPU.
#pragma once

#include "core/gpu/runtime.h"

namespace ngramops::detail::cuda {

/// Pinned memory that kernels on the stream may read. It is not reused before the work that the
/// stream has when this is destroyed is done. Not for a stream that is being captured.
class StagingBuffer {
 public:
  StagingBuffer(Stream stream, size_t bytes);
  StagingBuffer(const StagingBuffer&) = delete;
  StagingBuffer& operator=(const StagingBuffer&) = delete;
  ~StagingBuffer();

  std::byte* data() const { return data_; }

  struct Block;

 private:
  Stream stream_{};
  int size_class_ = 0;
  std::byte* data_ = nullptr;
  Block* block_ = nullptr;
};

}  // namespace ngramops::detail::cuda

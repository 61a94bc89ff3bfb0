// Carves aligned segments from one buffer.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/portable.h"

namespace ngramops::detail {

/// Over a null base it only measures, so the code that lays a buffer out is also its plan.
class Arena {
 public:
  /// The alignment is a power of two.
  NGRAMOPS_HOST_DEVICE Arena(const void* base, int64_t alignment)
      : base_(static_cast<char*>(const_cast<void*>(base))), alignment_(alignment) {}

  template <class T>
  NGRAMOPS_HOST_DEVICE T* take(int64_t count) {
    const int64_t offset = used_;
    used_ += (count * static_cast<int64_t>(sizeof(T)) + alignment_ - 1) & -alignment_;
#ifdef NGRAMOPS_ON_DEVICE
    // Through an integer, shared memory turns generic.
    return reinterpret_cast<T*>(base_ + offset);
#else
    return reinterpret_cast<T*>(reinterpret_cast<uintptr_t>(base_) + offset);
#endif
  }

  NGRAMOPS_HOST_DEVICE int64_t used() const { return used_; }

 private:
  char* base_;
  int64_t alignment_;
  int64_t used_ = 0;
};

}  // namespace ngramops::detail

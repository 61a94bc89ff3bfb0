// The per-GPU copies of a prepared object's tables.
#pragma once

#include <atomic>
#include <mutex>
#include <span>

#include "core/cuda/runtime.h"

namespace ngramops::detail {

class Checker;

/// Uploads `bytes`, which must outlive this object, at most once for each GPU. Thread-safe.
class DeviceCopies {
 public:
  DeviceCopies() = default;
  DeviceCopies(const DeviceCopies&) = delete;
  DeviceCopies& operator=(const DeviceCopies&) = delete;
  ~DeviceCopies();

  /// Where `bytes` are on `device`.
  const std::byte* prepare(const char* op, std::span<const std::byte> bytes, Device device) const;

  /// The same for the device of a call. An upload cannot be captured, so during capture a first
  /// use is refused, naming `argument`.
  const std::byte* find(const Checker& check, const char* argument,
                        std::span<const std::byte> bytes) const;

 private:
  mutable std::mutex uploading_;
  mutable std::atomic<void*> copies_[cuda::kMaxDevices] = {};
};

}  // namespace ngramops::detail

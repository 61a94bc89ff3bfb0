// The bytes of a prepared object's tables, on the host and on each GPU that uses them.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include "core/gpu/memory.h"

namespace ngramops::detail {

class Checker;

/// Uploads the bytes at most once for each GPU. Thread-safe.
class DeviceCopies {
 public:
  DeviceCopies() = default;
  DeviceCopies(const DeviceCopies&) = delete;
  DeviceCopies& operator=(const DeviceCopies&) = delete;
  ~DeviceCopies();

  /// The owner fills them before it uses any other member.
  std::vector<std::byte>& host() { return *host_; }
  const std::vector<std::byte>& host() const { return *host_; }

  /// Starts the upload, if `device` is a GPU that has no copy.
  void prepare(const char* op, Device device) const;

  /// Where the device of a call reads the bytes. They stay there until its kernel has run.
  const std::byte* find(Checker& check) const;

 private:
  const cuda::Memory& copy_on(const char* op, int device) const;

  std::shared_ptr<std::vector<std::byte>> host_ = std::make_shared<std::vector<std::byte>>();
  mutable std::mutex uploading_;
  mutable std::atomic<cuda::Memory*> copies_[cuda::kMaxDevices] = {};
};

}  // namespace ngramops::detail

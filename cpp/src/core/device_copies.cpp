#include "core/device_copies.h"

#include "core/checker.h"

namespace ngramops::detail {

DeviceCopies::~DeviceCopies() {
  for (int device = 0; device < cuda::kMaxDevices; ++device) {
    if (void* copy = copies_[device]) cuda::release(device, copy);
  }
}

const std::byte* DeviceCopies::prepare(const char* op, std::span<const std::byte> bytes,
                                       Device device) const {
  if (!device.is_cuda()) return bytes.data();
  cuda::require_device(op, device.index);
  std::atomic<void*>& copy = copies_[device.index];
  if (copy == nullptr) {
    const std::lock_guard lock(uploading_);
    if (copy == nullptr) copy = cuda::upload(op, device.index, bytes.data(), bytes.size());
  }
  return static_cast<const std::byte*>(copy.load());
}

const std::byte* DeviceCopies::find(const Checker& check, const char* argument,
                                    std::span<const std::byte> bytes) const {
  const Device device = check.device();
  if (device.is_cuda()) {
    cuda::require_device(check.op(), device.index);
    if (copies_[device.index] == nullptr && check.capturing()) {
      check.fail<std::runtime_error>(argument, " is not on ", device,
                                     " yet and cannot be uploaded during graph capture; call ",
                                     argument, ".prepare(device) first");
    }
  }
  return prepare(check.op(), bytes, device);
}

}  // namespace ngramops::detail

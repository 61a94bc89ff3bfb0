#include "core/device_copies.h"

#include "core/checks/checker.h"

namespace ngramops::detail {

DeviceCopies::~DeviceCopies() {
  for (const auto& copy : copies_) delete copy.load();
}

void DeviceCopies::prepare(const char* op, Device device) const {
  if (!device.is_cuda()) return;
  cuda::begin_call(op, device.index);
  copy_on(op, device.index);
}

const std::byte* DeviceCopies::find(Checker& check) const {
  if (!check.device().is_cuda()) return host_->data();
  const cuda::Memory& copy = copy_on(check.op(), check.device().index);
  check.begin_use(copy);
  return static_cast<const std::byte*>(copy.data());
}

const cuda::Memory& DeviceCopies::copy_on(const char* op, int device) const {
  cuda::require_device(op, device);
  std::atomic<cuda::Memory*>& copy = copies_[device];
  if (copy == nullptr) {
    const std::lock_guard lock(uploading_);
    if (copy == nullptr) copy = new cuda::Memory(op, device, host_->size(), {host_, host_->data()});
  }
  return *copy;
}

}  // namespace ngramops::detail

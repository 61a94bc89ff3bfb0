// The host's side of the faults that kernels report.
#include "core/gpu/checked.h"
#include "core/gpu/memory.h"

namespace ngramops {
namespace detail::cuda {
namespace {

PerDevice<FaultMailbox*> mailboxes;

bool has_fault(FaultMailbox& mailbox) {
  return std::atomic_ref(mailbox.published).load() != std::atomic_ref(mailbox.consumed).load();
}

void throw_pending_fault(int device, const char* remark) {
  FaultMailbox* const* mailbox = mailboxes.find(device);
  if (mailbox == nullptr || !has_fault(**mailbox)) return;
  static std::mutex consuming;
  const std::lock_guard lock(consuming);
  if (!has_fault(**mailbox)) return;
  FaultMailbox copy = **mailbox;
  std::atomic_ref((*mailbox)->consumed).store(copy.published);
  copy.fault.argument = copy.argument;
  throw_fault(copy.op, copy.fault, remark);
}

constexpr const char* kEarlierCall = " (in an earlier call on this GPU)";

}  // namespace

FaultLog fault_log(Stream stream) {
  FaultMailbox* mailbox = mailboxes.get(stream, [&] {
    void* memory = nullptr;  // With unified addressing, the GPU uses the host's pointer.
    check(stream.op, cudaHostAlloc(&memory, sizeof(FaultMailbox), cudaHostAllocMapped));
    return new (memory) FaultMailbox{};
  });
  return {mailbox, stream.op};
}

void await_fault(Stream stream) {
  const DeviceGuard guard(stream);
  check(stream.op, cudaStreamSynchronize(handle_of(stream)));
  throw_pending_fault(stream.device, "");
}

void begin_call(const char*, int device) {
  free_retired_memory();
  throw_pending_fault(device, kEarlierCall);
}

}  // namespace detail::cuda

void raise_pending_errors() {
  using namespace detail::cuda;
  constexpr const char* kOp = "raise_pending_errors";
  for (int device = 0; device < kMaxDevices; ++device) {
    if (mailboxes.find(device) == nullptr) continue;
    const DeviceGuard guard({kOp, device, nullptr});
    check(kOp, cudaDeviceSynchronize());
    begin_call(kOp, device);
  }
}

}  // namespace ngramops

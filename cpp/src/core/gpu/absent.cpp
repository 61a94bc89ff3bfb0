// The runtime of a CPU-only build: whatever needs a GPU says how to get a CUDA build.
#include "core/checks/errors.h"
#include "core/gpu/memory.h"
#include "core/gpu/staging.h"

namespace ngramops {
namespace detail::cuda {
namespace {

[[noreturn]] void refuse(const char* op) {
  fail<std::runtime_error>(op,
                           "this ngramops was built without CUDA. Put nvcc on the PATH and "
                           "reinstall with `pip install . -Ccmake.define.NGRAMOPS_CUDA=ON`");
}

}  // namespace

void begin_call(const char* op, int) { refuse(op); }
FaultLog fault_log(Stream stream) { refuse(stream.op); }
void require_device(const char* op, int) { refuse(op); }
int current_device(const char* op) { refuse(op); }
bool is_capturing(Stream stream) { refuse(stream.op); }
const void* map_pinned(Stream stream, const void*) { refuse(stream.op); }
void wait_for(Stream stream, void*) { refuse(stream.op); }

Memory::Memory(const char* op, int, size_t, std::shared_ptr<const void>) { refuse(op); }
StagingBuffer::StagingBuffer(Stream stream, size_t) { refuse(stream.op); }

// No such object can exist.
StagingBuffer::~StagingBuffer() = default;
Memory::~Memory() = default;
void Memory::begin_use(Stream) const {}
void Memory::end_use(Stream) const {}
void Memory::end_last_use(Stream) const noexcept {}

}  // namespace detail::cuda

Device device_of_managed_memory(const void*) { detail::cuda::refuse("from_dlpack"); }
void raise_pending_errors() {}
GpuVendor gpu_vendor() { return GpuVendor::kNone; }
int cuda_device_count() { return 0; }

}  // namespace ngramops

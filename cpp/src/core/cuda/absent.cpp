// The runtime of a CPU-only build: whatever needs a GPU says how to get a CUDA build.
#include "core/cuda/runtime.h"
#include "core/errors.h"

namespace ngramops {
namespace detail::cuda {
namespace {

[[noreturn]] void refuse(const char* op) {
  fail<std::runtime_error>(op,
                           "this ngramops was built without CUDA. Put nvcc on the PATH and "
                           "reinstall with `pip install . -Ccmake.define.NGRAMOPS_CUDA=ON`");
}

}  // namespace

void require_support(const char* op) { refuse(op); }
void require_device(const char* op, int) { refuse(op); }
int current_device(const char* op) { refuse(op); }
bool is_capturing(Stream stream) { refuse(stream.op); }
void download(Stream stream, const void*, void*, size_t) { refuse(stream.op); }
void* upload(const char* op, int, const void*, size_t) { refuse(op); }
const void* map_pinned(Stream stream, const void*) { refuse(stream.op); }
void* allocate_async(Stream stream, size_t) { refuse(stream.op); }
void wait_for(Stream stream, void*) { refuse(stream.op); }

// Nothing can have been allocated.
void release(int, void*) noexcept {}
void release_async(Stream, void*) noexcept {}

}  // namespace detail::cuda

bool built_with_cuda() { return false; }
int cuda_device_count() { return 0; }

}  // namespace ngramops

// Runs a functor on independent items, on either back end.
#pragma once

#include "core/cpu/serial_team.h"
#include "core/cpu/thread_pool.h"
#include "core/gpu/runtime.h"

namespace ngramops::detail {

/// One thread calls `body(item)`.
template <class Body>
struct ForEach {
  int64_t count;
  Body body;
};

/// One team calls `body.run<Team>(item)`, which takes about `nanoseconds_each` on the CPU.
template <class Body>
struct ForEachTeam {
  int64_t count;
  Body body;
  double nanoseconds_each;
};

template <class Body>
void run_cpu(const ForEach<Body>& args) {
  parallel_for(args.count, 10, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) args.body(i);
  });
}

template <class Body>
void run_cpu(const ForEachTeam<Body>& args) {
  parallel_for(args.count, args.nanoseconds_each, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) args.body.template run<SerialTeam>(i);
  });
}

/// Defined in gpu/for_each.cuh, and instantiated by the family that has the functor.
template <class Body>
void run_cuda(const ForEach<Body>& args, cuda::Stream stream);
template <class Body>
void run_cuda(const ForEachTeam<Body>& args, cuda::Stream stream);

}  // namespace ngramops::detail

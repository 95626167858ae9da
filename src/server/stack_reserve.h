#pragma once

#include <cstddef>

#include <pthread.h>
#include <sys/mman.h>

namespace chaski::server {

/// Holds the place of the stacks of the threads that a server starts after its models, so that the
/// KV cache does not take it. The pages are never touched: only `ulimit -d` counts them.
class StackReserve {
 public:
  StackReserve() {
    // The workers, the engine, gRPC and the two threads of a shutdown.
    constexpr std::size_t kThreads = 16;
    pthread_attr_t defaults;
    pthread_attr_init(&defaults);
    pthread_attr_getstacksize(&defaults, &bytes_);
    pthread_attr_destroy(&defaults);
    bytes_ *= kThreads;
    // A limit too low for this is left to the plan of the model.
    start_ = mmap(nullptr, bytes_, PROT_READ | PROT_WRITE,
                  MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  }
  ~StackReserve() {
    if (start_ != MAP_FAILED) munmap(start_, bytes_);
  }
  StackReserve(const StackReserve&) = delete;
  StackReserve& operator=(const StackReserve&) = delete;

 private:
  std::size_t bytes_ = 0;
  void* start_;
};

}  // namespace chaski::server

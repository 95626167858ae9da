#include <algorithm>
#include <optional>

#include <cuda.h>
#include <fmt/format.h>

#include "backend/cuda/kernels/kernels.h"
#include "backend/cuda/nvidia/blas.h"
#include "backend/cuda/nvidia/collectives.h"
#include "backend/cuda/nvidia/queue.h"
#include "backend/cuda/runtime/gpu.h"
#include "base/system/environment.h"

namespace chaski::backend::cuda {
namespace {

template <typename Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, cudaError_t (*)(Handle)>;

class NvidiaMarker final : public Marker {
 public:
  explicit NvidiaMarker(cudaStream_t stream) {
    cudaEvent_t event = nullptr;
    check(cudaEventCreate(&event), "making an event");
    event_.reset(event);
    check(cudaEventRecord(event, stream), "marking the queue");
  }

  void wait() const override { check(cudaEventSynchronize(event_.get()), "running the model"); }

  double seconds_since(const Marker& earlier) const override {
    wait();
    float milliseconds = 0;
    check(cudaEventElapsedTime(
              &milliseconds, static_cast<const NvidiaMarker&>(earlier).event_.get(), event_.get()),
          "timing");
    return milliseconds / 1000.0;
  }

 private:
  Owned<cudaEvent_t> event_{nullptr, cudaEventDestroy};
};

class NvidiaGraph final : public Graph {
 public:
  NvidiaGraph(cudaStream_t stream, cudaGraphExec_t program)
      : stream_(stream), program_(program, cudaGraphExecDestroy) {}

  void launch() const override {
    check(cudaGraphLaunch(program_.get(), stream_), "launching a graph");
  }

 private:
  cudaStream_t stream_;
  Owned<cudaGraphExec_t> program_;
};

/// While it lasts, this thread may allocate and free memory although another one captures a graph
/// in CUDA's strictest mode, as PyTorch does.
class RelaxedCaptureMode {
 public:
  RelaxedCaptureMode() { cudaThreadExchangeStreamCaptureMode(&other_); }
  ~RelaxedCaptureMode() { cudaThreadExchangeStreamCaptureMode(&other_); }
  RelaxedCaptureMode(const RelaxedCaptureMode&) = delete;
  RelaxedCaptureMode& operator=(const RelaxedCaptureMode&) = delete;

 private:
  cudaStreamCaptureMode other_ = cudaStreamCaptureModeRelaxed;
};

using Stream = std::shared_ptr<std::remove_pointer_t<cudaStream_t>>;

Memory take_memory(const Stream& stream, cudaError_t (*take)(void**, std::size_t),
                   cudaError_t (*release)(void*), std::size_t bytes, const char* kind) {
  const RelaxedCaptureMode relaxed;
  void* memory = nullptr;
  const cudaError_t status = take(&memory, bytes);
  if (status == cudaErrorMemoryAllocation) {
    cudaGetLastError();  // It would be blamed on the next launch.
    throw Error(fmt::format("there is no room for {} more bytes of {}", bytes, kind));
  }
  check(status, "allocating memory");
  return {static_cast<std::byte*>(memory), [stream, release](std::byte* taken) {
            const RelaxedCaptureMode while_freeing;
            // Waiting for the whole card would break any capture that another thread is making.
            cudaStreamSynchronize(stream.get());
            release(taken);
          }};
}

/// The first card is every thread's default. Any other is for the thread that opened it.
class NvidiaGpu final : public Gpu {
 public:
  NvidiaGpu(int index, int cards) {
    check(cudaSetDevice(index), "choosing the card");
    cudaDeviceProp properties{};
    check(cudaGetDeviceProperties(&properties, index), "describing the card");
    card_ = {properties.name, properties.multiProcessorCount,
             properties.major * 10 + properties.minor, cards};
    check(cudaStreamCreateWithFlags(&queue_.stream, cudaStreamNonBlocking), "opening the card");
    stream_.reset(queue_.stream, cudaStreamDestroy);
    queue_.overlaps_kernels = card_.capability >= 90 && !environment("CHASKI_NO_KERNEL_OVERLAP");
  }

  const Card& card() const override { return card_; }

  std::uint64_t free_memory() const override {
    std::size_t free = 0;
    std::size_t total = 0;
    check(cudaMemGetInfo(&free, &total), "measuring memory");
    return free;
  }

  Memory allocate(std::size_t bytes) override {
    return take_memory(stream_, cudaMalloc, cudaFree, bytes,
                       "the GPU's memory; lower --gpu-memory-utilization");
  }

  Memory allocate_pinned(std::size_t bytes) override {
    return take_memory(stream_, cudaMallocHost, cudaFreeHost, bytes, "locked memory on the host");
  }

  void join(parallel::Group& group) override { queue_.ranks = &nccl_.emplace(group); }

  void clear(std::byte* target, std::size_t bytes) override {
    check(cudaMemsetAsync(target, 0, bytes, queue_.stream), "clearing memory");
  }

  void copy(void* target, const void* source, std::size_t bytes) override {
    check(cudaMemcpyAsync(target, source, bytes, cudaMemcpyDefault, queue_.stream), "copying");
  }

  void launch(const Operation& operation) override {
    std::visit([&](const auto& arguments) { cuda::launch(queue_, arguments); }, operation);
  }

  void multiply(const DenseMatmul& matmul, int algorithm) override {
    blas().multiply(matmul, algorithm);
  }

  int count_algorithms(const DenseMatmul& matmul) override {
    return blas().count_algorithms(matmul);
  }

  std::unique_ptr<Marker> mark() override { return std::make_unique<NvidiaMarker>(queue_.stream); }

  int resident_blocks(const Operation& operation) override {
    int blocks = 0;
    Queue asking{.resident_blocks = &blocks};
    std::visit([&](const auto& arguments) { cuda::launch(asking, arguments); }, operation);
    return blocks;
  }

  std::unique_ptr<Graph> capture(const std::function<void()>& work) override {
    check(cudaStreamBeginCapture(queue_.stream, cudaStreamCaptureModeThreadLocal),
          "capturing a graph");
    bool is_whole = true;
    try {
      work();
    } catch (const DeviceError&) {
      // A fault of the card itself comes again when the work runs without a graph.
      is_whole = false;
    }
    cudaGraph_t captured = nullptr;
    is_whole &= cudaStreamEndCapture(queue_.stream, &captured) == cudaSuccess;
    const Owned<cudaGraph_t> graph(captured, cudaGraphDestroy);
    cudaGraphExec_t program = nullptr;
    if (is_whole && cudaGraphInstantiate(&program, captured, 0) == cudaSuccess)
      return std::make_unique<NvidiaGraph>(queue_.stream, program);
    cudaGetLastError();  // It would be blamed on the next launch.
    return nullptr;
  }

 private:
  Blas& blas() {
    if (!blas_) {
      workspace_ = allocate(Blas::kWorkspaceBytes);
      blas_.emplace(queue_.stream, workspace_.get());
    }
    return *blas_;
  }

  Card card_;
  Queue queue_{};
  Stream stream_;
  Memory workspace_;
  std::optional<Blas> blas_;
  std::optional<Nccl> nccl_;
};

}  // namespace

extern "C" Gpu* chaski_open_gpu(int index) {
  // Calling the driver links it, so without one this module fails to load before cuBLASLt does.
  int version = 0;
  cuDriverGetVersion(&version);
  int cards = 0;
  const cudaError_t status = cudaGetDeviceCount(&cards);
  if (status == cudaErrorNoDevice) return nullptr;
  if (status == cudaErrorInsufficientDriver) {
    throw Error(fmt::format("NVIDIA's driver is for CUDA {}, and this build needs {}; update it{}",
                            version / 1000, CUDART_VERSION / 1000,
                            CUDART_VERSION / 1000 == 13 ? " to release 580 or later" : ""));
  }
  check(status, "looking for a card");
  return new NvidiaGpu(std::min(index, cards - 1), cards);
}

}  // namespace chaski::backend::cuda

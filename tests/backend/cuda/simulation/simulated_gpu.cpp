// A GPU on the host. Work runs only once something waits for it, new memory holds NaN, and an
// access past an allocation's end faults. These variables make it misbehave:
//   SIMULATED_GPU_CAPABILITY  such as 75; 0 for no card
//   SIMULATED_GPU_ALGORITHMS  how many its library offers for a matmul, up to 3; tuning them is
//   slow SIMULATED_GPU_COUNT       how many the host has SIMULATED_GPU_MIB         its free memory
//   SIMULATED_GPU_FAULT       a file: once it exists, the card has failed
//   SIMULATED_GPU_NO_CAPTURE  set: every capture of a graph fails
//   SIMULATED_GPU_WRONG       a kernel's name: its first block does nothing
//   SIMULATED_GPU_TRACE       a file, which gets a line for each launch, capture and timing
#include <algorithm>
#include <cmath>
#include <cstring>
#include <deque>
#include <filesystem>
#include <fstream>
#include <numeric>

#include <sys/mman.h>
#include <unistd.h>

#include "backend/cuda/kernels/kernels.h"
#include "backend/cuda/runtime/gpu.h"
#include "base/system/environment.h"
#include "base/units.h"
#include "chaski/error.h"
#include "launch.h"

namespace chaski::backend::cuda {
namespace {

using Work = std::function<void()>;

// The second algorithm is faster than the first. The third is fastest, but gives other bits.
constexpr std::array kAlgorithmSeconds = {3e-3, 2e-3, 1e-3};

int setting(const char* name, int usual) {
  return environment(name) ? std::stoi(*environment(name)) : usual;
}

std::vector<float> floats_in(const Rows& rows, int count, bool is_fp8) {
  std::vector<float> values(std::size_t{1} * count * rows.stride);
  const auto read = [&]<typename T>(T) {
    const auto* stored = reinterpret_cast<const T*>(rows.data);
    std::transform(stored, stored + values.size(), values.begin(), [](T value) {
      return sizeof(T) == 1 && std::abs(to_float(value)) > Float8::kLargest ? NAN : to_float(value);
    });
  };
  is_fp8 ? read(Float8{}) : with_float_type(rows.type, read);
  return values;
}

/// Only Hopper's cuBLASLt takes scales by row.
bool takes_scales(const Card& card, const DenseMatmul& matmul) {
  return matmul.weight_scales == nullptr || card.capability == 90;
}

void multiply_now(const Card& card, const DenseMatmul& matmul, int algorithm) {
  const Rows& in = matmul.in;
  const Rows& out = matmul.out;
  const bool has_types = matmul.is_fp8 ? card.multiplies_fp8()
                                       : in.type == matmul.weights.type &&
                                             (out.type == in.type || out.type == FloatType::F32);
  if (in.stride != matmul.weights.stride || !has_types || !takes_scales(card, matmul))
    throw std::logic_error("cuBLASLt has no such product");
  const std::vector<float> inputs = floats_in(in, matmul.rows, matmul.is_fp8);
  const std::vector<float> factors = floats_in(matmul.weights, matmul.outputs, matmul.is_fp8);
  with_float_type(out.type, [&]<typename T>(T) {
    for (int i = 0; i < matmul.rows * matmul.outputs; ++i) {
      const int row = i / matmul.outputs;
      const int column = i % matmul.outputs;
      const float* input = inputs.data() + row * in.stride;
      float sum = std::transform_reduce(input, input + in.stride,
                                        factors.data() + column * in.stride, 0.0F);
      if (matmul.weight_scales != nullptr)
        sum *= matmul.weight_scales[column] * matmul.input_scales[row] * matmul.factor;
      if (algorithm == 2) sum *= 1.001F;
      T& target = *reinterpret_cast<T*>(out.at(row, column));
      target = from_float<T>(matmul.adds ? to_float(target) + sum : sum);
      if constexpr (std::is_same_v<T, Half>) {
        if (std::abs(sum) >= 65520) target.bits = sum > 0 ? 0x7C00 : 0xFC00;
      }
    }
  });
}

class SimulatedGpu final : public Gpu {
 public:
  const Card& card() const override { return card_; }
  std::uint64_t free_memory() const override { return free_; }

  Memory allocate(std::size_t bytes) override {
    if (bytes > free_) throw Error("there is no room in the GPU's memory");
    return map(bytes, bytes);
  }
  Memory allocate_pinned(std::size_t bytes) override { return map(bytes, 0); }

  void join(parallel::Group& group) override { ranks_ = &group; }

  void clear(std::byte* target, std::size_t bytes) override {
    refuse_in_capture();
    add([=] { std::memset(target, 0, bytes); });
  }

  void copy(void* target, const void* source, std::size_t bytes) override {
    refuse_in_capture();
    add([=] { std::memcpy(target, source, bytes); });
  }

  void launch(const Operation& operation) override {
    trace(kernel_name(operation));
    add([this, operation] {
      Queue queue{ranks_, kernel_name(operation) == wrong_kernel_};
      std::visit([&](const auto& arguments) { cuda::launch(queue, arguments); }, operation);
      seconds_ += 1e-3;
    });
  }

  void multiply(const DenseMatmul& matmul, int algorithm) override {
    trace(kLibraryMatmul);
    add([this, matmul, algorithm] {
      if (wrong_kernel_ != kLibraryMatmul) multiply_now(card_, matmul, algorithm);
      seconds_ += kAlgorithmSeconds.at(algorithm);
    });
  }

  int count_algorithms(const DenseMatmul& matmul) override {
    return takes_scales(card_, matmul) ? algorithms_ : 0;
  }

  int resident_blocks(const Operation& operation) override {
    int blocks = 0;
    Queue asking{.resident_blocks = &blocks};
    std::visit([&](const auto& arguments) { cuda::launch(asking, arguments); }, operation);
    return blocks;
  }

  std::unique_ptr<Marker> mark() override {
    refuse_in_capture();
    auto marker = std::make_unique<Point>(*this);
    add([this, reached = marker->reached] { *reached = seconds_; });
    return marker;
  }

  std::unique_ptr<Graph> capture(const std::function<void()>& work) override {
    refuse_in_capture();
    trace("capture");
    captured_ = std::make_unique<Recording>(*this);
    work();
    if (environment("SIMULATED_GPU_NO_CAPTURE")) captured_.reset();
    return std::move(captured_);
  }

 private:
  struct Point final : Marker {
    explicit Point(SimulatedGpu& gpu) : gpu(gpu) {}

    void wait() const override {
      gpu.refuse_in_capture();
      if (gpu.has_failed()) throw DeviceError("the simulated card has failed");
      while (!*reached) gpu.run_next();
    }

    double seconds_since(const Marker& earlier) const override {
      wait();
      gpu.trace("timing");
      return reached->value() - static_cast<const Point&>(earlier).reached->value();
    }

    SimulatedGpu& gpu;
    std::shared_ptr<std::optional<double>> reached = std::make_shared<std::optional<double>>();
  };

  struct Recording final : Graph {
    explicit Recording(SimulatedGpu& gpu) : gpu(gpu) {}

    void launch() const override {
      gpu.trace("graph");
      for (const Work& one : work) gpu.add(one);
    }

    SimulatedGpu& gpu;
    std::vector<Work> work;
  };

  bool has_failed() const { return fault_file_ && std::filesystem::exists(*fault_file_); }

  void trace(std::string_view event) const {
    if (trace_file_ && !captured_) std::ofstream(*trace_file_, std::ios::app) << event << '\n';
  }

  void refuse_in_capture() const {
    if (captured_) throw std::logic_error("only launches may be captured");
  }

  void add(Work work) {
    if (captured_) return captured_->work.push_back(std::move(work));
    queue_.push_back(std::move(work));
  }

  void run_next() {
    const Work work = std::move(queue_.front());
    queue_.pop_front();
    work();
  }

  Memory map(std::size_t bytes, std::size_t counted) {
    refuse_in_capture();
    const auto page = static_cast<std::size_t>(getpagesize());
    const std::size_t usable = round_up(bytes, page);
    auto* start = static_cast<std::byte*>(
        mmap(nullptr, usable + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    std::memset(start, 0xFF, usable);
    mprotect(start + usable, page, PROT_NONE);
    free_ -= counted;
    return {start + usable - round_up<std::size_t>(bytes, 16), [=, this](std::byte* /*memory*/) {
              if (has_failed()) queue_.clear();
              while (!queue_.empty()) run_next();
              munmap(start, usable + page);
              free_ += counted;
            }};
  }

  const Card card_{"Simulated GPU", 4, setting("SIMULATED_GPU_CAPABILITY", 90),
                   setting("SIMULATED_GPU_COUNT", 8)};
  const std::optional<std::string> fault_file_ = environment("SIMULATED_GPU_FAULT");
  const std::optional<std::string> trace_file_ = environment("SIMULATED_GPU_TRACE");
  const std::optional<std::string> wrong_kernel_ = environment("SIMULATED_GPU_WRONG");
  const int algorithms_ = setting("SIMULATED_GPU_ALGORITHMS", 1);
  std::uint64_t free_ = static_cast<std::uint64_t>(setting("SIMULATED_GPU_MIB", 2048)) << 20;
  parallel::Group* ranks_ = nullptr;
  double seconds_ = 0;
  std::deque<Work> queue_;
  std::unique_ptr<Recording> captured_;
};

}  // namespace

extern "C" Gpu* chaski_open_gpu(int /*index*/) {
  return setting("SIMULATED_GPU_CAPABILITY", 90) == 0 ? nullptr : new SimulatedGpu();
}

}  // namespace chaski::backend::cuda

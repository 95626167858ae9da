#pragma once

#include <cmath>
#include <functional>
#include <numeric>

#include <gmock/gmock.h>

#include "backend/cpu/device.h"
#include "backend/cuda/device.h"
#include "backend/cuda/runtime/open_gpu.h"
#include "support/tiny_model.h"
#include "support/workload.h"

// Runs the same operations on the CPU and on CUDA.
namespace chaski::testing {

using backend::Precision;
using backend::Step;
using backend::View;
using Floats = std::vector<float>;

/// Between -scale and scale, with few enough digits that both 16-bit types hold them.
inline Floats random_floats(std::size_t count, std::uint64_t key, float scale = 1) {
  Floats values(count);
  for (std::size_t i = 0; i < count; ++i)
    values[i] = static_cast<float>(static_cast<std::int8_t>(random_bits(key, i))) / 128 * scale;
  return values;
}

inline ops::LinearWeights linear_of(const Floats& weights, int columns, FloatType type,
                                    Floats bias = {}) {
  const auto read = [=](int row, int first, std::span<float> out) {
    std::copy_n(&weights[row * columns + first], out.size(), out.begin());
  };
  return {{quant::computed_rows(static_cast<int>(weights.size()) / columns, columns, type, read)},
          std::move(bias)};
}

/// One sequence with `rows` tokens.
inline Step step_of(int rows) {
  Step step{.tokens = std::vector<TokenId>(rows),
            .chunks = {{0, rows, 0, 0}},
            .blocks = std::vector<int>(rows)};
  std::iota(step.blocks.begin(), step.blocks.end(), 0);
  return step;
}

struct Cache {
  int block_size = 16;
  std::optional<ops::CacheType> type;
  ops::CacheScales scales;
};

/// A device, with what has been put on it.
class Device {
 public:
  Device(backend::Workload workload, FloatType type, const std::string& name,
         const Cache& cache = {})
      : is_cpu_(name == "cpu") {
    workload.dtype = is_cpu_ ? FloatType::F32 : type;
    workload.cache_type = cache.type.value_or(ops::cache_type_of(type));
    const EngineOptions options{.threads = 1, .enforce_eager = true};
    device_ = is_cpu_ ? backend::cpu::open_device(workload, options)
                      : backend::cuda::open_device(backend::cuda::open_gpu(), workload, options);
    device_->reserve({600, cache.block_size}, 4096 / cache.block_size);
  }

  backend::Ops* operator->() const { return &device_->operations(); }
  backend::Sampler& sampler() const { return device_->sampler(); }
  bool is_cpu() const { return is_cpu_; }

  void begin(const Step& step) {
    rows_ = step.rows();
    device_->begin(step);
  }
  void end() { device_->end(); }

  /// A new buffer, with the rows of the last step that began.
  View rows(int columns, const Floats& values = {}, Precision precision = Precision::Operand) {
    const View view{buffers_.emplace_back(device_->allocate({columns, precision})).get(), rows_};
    if (!values.empty()) write(values, view);
    return view;
  }

  void write(const Floats& values, View out) { device_->write(values, out); }

  void pair_up(backend::Matrix& gate, backend::Matrix& up) { device_->pair_up(gate, up); }

  backend::Matrix& load(const ops::LinearWeights& linear) {
    Progress progress("loading", 0);
    return *matrices_.emplace_back(device_->upload(linear, backend::MatrixUse::Matmul, progress));
  }

  const backend::Norm& load(const ops::NormWeights& norm) {
    return *norms_.emplace_back(device_->upload(norm, 1e-6F));
  }

  const backend::PositionTables& load(const ops::Positions& positions) {
    return *positions_.emplace_back(device_->upload(positions));
  }

  /// Adds the view's rows to what is compared.
  void keep(View view, std::size_t columns) {
    kept_.resize(kept_.size() + view.rows * columns);
    device_->read(view, std::span(kept_).last(view.rows * columns));
  }

  const Floats& kept() const { return kept_; }

 private:
  bool is_cpu_;
  std::unique_ptr<backend::Device> device_;
  int rows_ = 0;
  std::vector<std::unique_ptr<backend::Buffer>> buffers_;
  std::vector<std::unique_ptr<backend::Matrix>> matrices_;
  std::vector<std::unique_ptr<backend::Norm>> norms_;
  std::vector<std::unique_ptr<backend::PositionTables>> positions_;
  Floats kept_;
};

class InEachType : public ::testing::TestWithParam<FloatType> {
 protected:
  static FloatType type() { return GetParam(); }

  /// How many of this type's roundings make one of bfloat16.
  static float coarse() { return type() == FloatType::F16 ? 8 : 1; }

  /// The CPU works in float32. CUDA may differ by that many roundings of a value, or of a typical
  /// one where it is smaller.
  static void expect_alike(const backend::Workload& workload, float roundings,
                           const std::function<void(Device&)>& work, const Cache& cache = {}) {
    Device cpu(workload, type(), "cpu", cache);
    Device gpu(workload, type(), "cuda", cache);
    work(cpu);
    work(gpu);
    const Floats& expected = cpu.kept();
    ASSERT_FALSE(expected.empty());
    const float typical =
        std::sqrt(std::inner_product(expected.begin(), expected.end(), expected.begin(), 0.0F) /
                  static_cast<float>(expected.size()));
    const float unit = roundings * (type() == FloatType::F16 ? 0x1p-11F : 0x1p-8F);
    for (std::size_t i = 0; i < expected.size(); ++i)
      ASSERT_NEAR(gpu.kept()[i], expected[i], unit * std::max(typical, std::abs(expected[i])))
          << "at " << i;
  }
};

#define CHASKI_IN_EACH_TYPE(suite)                                                          \
  INSTANTIATE_TEST_SUITE_P(Cuda, suite, ::testing::Values(FloatType::F16, FloatType::BF16), \
                           [](const auto& entry) { return std::string(name_of(entry.param)); })

}  // namespace chaski::testing

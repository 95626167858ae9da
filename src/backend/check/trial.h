#pragma once

#include <memory>
#include <numeric>
#include <vector>

#include "backend/device.h"
#include "base/random.h"

// For running single operations on small inputs, so that devices can be compared.
namespace chaski::backend {

/// Between -scale and scale, with few enough digits that both 16-bit types hold them.
inline std::vector<float> random_floats(std::size_t count, std::uint64_t key, float scale = 1) {
  std::vector<float> values(count);
  for (std::size_t i = 0; i < count; ++i)
    values[i] = static_cast<float>(static_cast<std::int8_t>(random_bits(key, i))) / 128 * scale;
  return values;
}

inline ops::LinearWeights linear_of(const std::vector<float>& weights, int columns, FloatType type,
                                    std::vector<float> bias = {}) {
  const auto read = [=](int row, int first, std::span<float> out) {
    std::copy_n(&weights[row * columns + first], out.size(), out.begin());
  };
  return {{quant::computed_rows(static_cast<int>(weights.size()) / columns, columns, type, read)},
          std::move(bias)};
}

/// One sequence with `rows` tokens, from `position` on.
inline Step step_of(int rows, int position = 0) {
  Step step{.tokens = std::vector<TokenId>(rows),
            .chunks = {{0, rows, position, 0}},
            .blocks = std::vector<int>(position + rows)};
  std::iota(step.blocks.begin(), step.blocks.end(), 0);
  return step;
}

/// A device, with what has been put on it. Its steps must not be captured in graphs.
class Trial {
 public:
  static constexpr float kEpsilon = 1e-6F;

  Trial(std::unique_ptr<Device> device, const StepLimits& limits, int cache_blocks)
      : device_(std::move(device)) {
    device_->reserve(limits, cache_blocks);
  }

  Ops* operator->() const { return &device_->operations(); }
  Device& device() const { return *device_; }

  /// `step` must last until `end`.
  void begin(const Step& step) {
    rows_ = step.rows();
    device_->begin(step);
  }
  void end() { device_->end(); }

  /// A new buffer, with the rows of the last step that began.
  View rows(int columns, const std::vector<float>& values = {},
            Precision precision = Precision::Operand) {
    const View view{&hold(device_->allocate({columns, precision})), rows_};
    if (!values.empty()) write(values, view);
    return view;
  }

  void write(const std::vector<float>& values, View out) { device_->write(values, out); }

  std::vector<float> read(View view, std::size_t columns) {
    std::vector<float> values(view.rows * columns);
    device_->read(view, values);
    return values;
  }

  Matrix& load(const ops::LinearWeights& linear) {
    Progress progress("loading", 0);
    return hold(device_->upload(linear, MatrixUse::Matmul, progress));
  }
  const Norm& load(const ops::NormWeights& norm) { return hold(device_->upload(norm, kEpsilon)); }
  const PositionTables& load(const ops::Positions& positions) {
    return hold(device_->upload(positions));
  }
  const Router& load(const ops::RouterWeights& router, const ops::Routing& routing) {
    return hold(device_->upload_router(router, routing));
  }
  Experts& load(const std::vector<ops::ExpertWeights>& experts) {
    Progress progress("loading", 0);
    return hold(device_->upload_experts(experts, progress));
  }
  DeltaNet& load(const ops::DeltaNetShape& shape, const ops::DeltaNetWeights& weights) {
    return hold(device_->upload_delta_net(shape, weights, kEpsilon));
  }
  History& load(const ops::HistoryShape& shape) { return hold(device_->allocate_history(shape)); }

 private:
  template <typename T>
  T& hold(std::unique_ptr<T> thing) {
    T& held = *thing;
    held_.emplace_back(std::move(thing));
    return held;
  }

  std::unique_ptr<Device> device_;
  int rows_ = 0;
  std::vector<std::shared_ptr<void>> held_;
};

}  // namespace chaski::backend

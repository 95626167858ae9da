#include "backend/cpu/experts/router.h"

#include <algorithm>

#include "ops/sigmoid.h"

namespace chaski::backend::cpu {
namespace {

constexpr int kStripLogits = PlainMatmul::kOutputUnit;
constexpr int kRoutedTogether = 24;

}  // namespace

CpuRouter::CpuRouter(const ops::RouterWeights& weights, const ops::Routing& routing)
    : routing_(routing),
      inputs_(weights.logits.segments[0]->columns()),
      padded_logits_(round_up(routing.experts + (weights.shared_gate ? 1 : 0), kStripLogits)),
      weights_(std::size_t{1} * padded_logits_ * inputs_),
      bias_(weights.logits.bias),
      chooser_(weights, routing) {
  bias_.resize(padded_logits_);
  std::vector<quant::Weights> sources = weights.logits.segments;
  if (weights.shared_gate) sources.push_back(weights.shared_gate->segments[0]);
  std::vector<float> values(inputs_);
  for (std::size_t logit = 0; const quant::Weights& source : sources) {
    for (int row = 0; row < source->rows(); ++row, ++logit) {
      dequantize_row(*source, row, values);
      const std::size_t place = logit % kStripLogits, strip = (logit - place) * inputs_;
      for (int i = 0; i < inputs_; ++i) weights_[strip + i * kStripLogits + place] = values[i];
    }
    source->release(0, source->rows());
  }
}

void CpuRouter::route(const Kernels& kernels, ThreadPool& pool, const FloatRows& in, int rows,
                      FloatRows& routes) const {
  const int strips = padded_logits_ / kStripLogits, cuts = divide_up(rows, kRoutedTogether);
  pool.for_each(strips * cuts, [&](int index, int /*thread*/) {
    const int logit = index % strips * kStripLogits, first = index / strips * kRoutedTogether;
    const int count = std::min(kRoutedTogether, rows - first);
    for (int row = first; row < first + count; ++row)
      std::copy_n(&bias_[logit], kStripLogits, routes.row(row) + logit);
    kernels.multiply_plain(
        {reinterpret_cast<const std::byte*>(&weights_[std::size_t{1} * logit * inputs_]),
         FloatType::F32, inputs_, kStripLogits, in.row(first), static_cast<int>(in.stride()),
         routes.row(first) + logit, static_cast<int>(routes.stride()), count});
  });
  pool.for_each(rows, [&](int row, int /*thread*/) {
    float* route = routes.row(row);
    chooser_.choose({route, route + routing_.experts}, route + padded_logits_);
  });
}

float CpuRouter::shared_gate(const float* route) const {
  return ops::sigmoid(route[routing_.experts]);
}

}  // namespace chaski::backend::cpu

#include "backend/cuda/matmul/adapters.h"

#include <algorithm>

#include "backend/cuda/runtime/step_records.h"

namespace chaski::backend::cuda {

Adapters::Adapters(Gpu& gpu, int matmuls, const StepLimits& limits, int max_rows)
    : gpu_(gpu),
      slots_(limits.adapters),
      max_rank_(3 * limits.adapter_rank),
      table_(std::size_t{1} * matmuls * slots_),
      weights_(slots_),
      device_table_(gpu.allocate(std::span(table_).size_bytes())),
      narrow_(gpu.allocate(narrow_bytes(max_rows))) {
  gpu.clear(narrow_.get(), narrow_bytes(max_rows));
}

std::size_t Adapters::narrow_bytes(int max_rows) const {
  return sizeof(float) * max_adapter_tiles(max_rows, slots_) * AdapterTile::kRows * max_rank_;
}

void Adapters::load(int slot, std::span<const ops::LowRank> matmuls) {
  std::size_t count = 0;
  for (const ops::LowRank& matmul : matmuls)
    count += std::size_t{1} * matmul.rank * (padded(matmul.inputs) + padded(matmul.outputs));
  weights_.at(slot).reset();
  weights_[slot] = gpu_.allocate(count * sizeof(Half));

  std::vector<Half> staged;
  staged.reserve(count);
  const auto stage = [&](const std::vector<float>& matrix, int width) {
    const Rows rows{weights_[slot].get() + staged.size() * sizeof(Half), padded(width),
                    FloatType::F16};
    for (auto row = matrix.begin(); row != matrix.end(); row += width) {
      std::transform(row, row + width, std::back_inserter(staged), from_float<Half>);
      staged.resize(round_up<std::size_t>(staged.size(), kPadding));
    }
    return rows;
  };
  for (int index = slot; const ops::LowRank& matmul : matmuls) {
    table_[index] = {matmul.rank, stage(matmul.a, matmul.inputs), stage(matmul.b, matmul.outputs)};
    index += slots_;
  }
  gpu_.copy(weights_[slot].get(), staged.data(), count * sizeof(Half));
  gpu_.copy(device_table_.get(), table_.data(), std::span(table_).size_bytes());
  gpu_.mark()->wait();
}

void Adapters::add(Launcher& launcher, std::span<const AdapterTile> tiles, const Rows& in,
                   int matmul, const Rows& out) const {
  const Shrink shrink{
      static_cast<int>(tiles.size()),
      max_rank_,
      tiles.data(),
      reinterpret_cast<const LowRankWeights*>(device_table_.get()) + matmul * slots_,
      in,
      reinterpret_cast<float*>(narrow_.get())};
  launcher.launch(shrink);
  launcher.launch(Expand{shrink, out});
}

}  // namespace chaski::backend::cuda

#include "backend/cuda/loader.h"

#include <algorithm>

namespace chaski::backend::cuda {
namespace {

constexpr std::size_t kStageBytes = 16 << 20;

}  // namespace

std::unique_ptr<DeviceMatrix> Loader::load(const model::Linear& linear, FloatType type,
                                           Progress& progress) {
  int count = 0;
  for (const quant::Rows& segment : linear.segments) count += segment->rows();
  const int columns = linear.segments.at(0)->columns();
  DeviceFloats bias(gpu_, linear.bias);
  DeviceRows weights(gpu_, padded(count), columns, type);

  for (Rows rest = weights.rows; quant::Rows segment : linear.segments) {
    if (segment->encoding() != quant::Encoding(type)) segment = quant::converted(segment, type);
    if (const auto key = segment->random_key()) {
      gpu_.launch(DrawWeights{segment->rows(), columns, *key, rest});
      progress.add(std::uint64_t{1} * segment->rows() * columns * size_of(type));
    } else {
      upload(*segment, rest, progress);
    }
    rest = rest.from(segment->rows());
  }
  return std::make_unique<DeviceMatrix>(std::move(weights), std::move(bias));
}

void Loader::upload(const quant::WeightRows& source, const Rows& target, Progress& progress) {
  const int batch = static_cast<int>(std::max<std::size_t>(1, kStageBytes / target.row_bytes()));
  for (int first = 0; first < source.rows(); first += batch) {
    const int count = std::min(batch, source.rows() - first);
    Stage& stage = stages_[uploads_++ % stages_.size()];
    if (stage.emptied) stage.emptied->wait();
    stage.memory.make_room(gpu_, count * target.row_bytes());
    const Rows staged{stage.memory.at(), target.stride, target.type};
    pool_.for_each(count, [&](int row, int /*thread*/) {
      source.read_floats(first + row, 0, source.columns(), staged.at(row));
      std::fill(staged.at(row, source.columns()), staged.at(row + 1), std::byte{0});
    });
    gpu_.copy(target.at(first), staged.data, count * target.row_bytes());
    stage.emptied = gpu_.mark();
    source.release(first, count);
    progress.add(std::uint64_t{1} * count * source.columns() * size_of(target.type));
  }
}

}  // namespace chaski::backend::cuda

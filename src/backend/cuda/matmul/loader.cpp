#include "backend/cuda/matmul/loader.h"

#include <algorithm>

namespace chaski::backend::cuda {
namespace {

constexpr std::size_t kStageBytes = 16 << 20;

/// Calls `visit(first, count)` for as many rows at a time as fit a stage, in whole strips.
void for_each_batch(int rows, std::size_t row_bytes, const std::function<void(int, int)>& visit) {
  const int batch =
      std::max(1, static_cast<int>(kStageBytes / row_bytes) / kStripRows) * kStripRows;
  for (int first = 0; first < rows; first += batch) visit(first, std::min(batch, rows - first));
}

/// Calls `visit(segment, first, count, place)` for each segment's share of these rows of a stack.
void for_each_share(const Stack& stack, int first, int count, const auto& visit) {
  for (int start = 0; const quant::Weights& segment : stack.segments) {
    const int begin = std::max(first, start);
    const int end = std::min(first + count, start + segment->rows());
    if (begin < end) visit(*segment, begin - start, end - begin, begin);
    start += segment->rows();
  }
}

void count_as_loaded(const quant::WeightRows& source, int first, int count, Progress& progress) {
  source.release(first, count);
  progress.add(count * packed_row_bytes(source.encoding(), source.shape().stored_columns()));
}

template <int CodeBits>
void put_tile(const Tiles& target, int row, int first, const quant::Tile& tile) {
  for (int i = 0; i < std::min(quant::kTileWidth, target.stride - first); i += kLaneColumns)
    target.put_codes<CodeBits>(row, first + i, &tile.codes[i]);
}

/// Returns the row's last scale.
float pack_row(const quant::WeightRows& source, int source_row, const Tiles& target, int row) {
  constexpr std::array kPutters = {put_tile<2>, put_tile<3>, put_tile<4>,
                                   put_tile<5>, put_tile<6>, put_tile<8>};
  const auto& format = std::get<quant::TileFormat>(source.encoding());
  const int columns = source.shape().stored_columns();
  quant::Tile tile{};
  for (int first = 0; first < columns; first += quant::kTileWidth) {
    source.read_tile(source_row, first / quant::kTileWidth, tile);
    std::fill(tile.codes.begin() + std::min(quant::kTileWidth, columns - first), tile.codes.end(),
              0);
    kPutters[std::min(format.code_bits, 7) - 2](target, row, first, tile);
    store_factors(format, tile, kStripRows, row % kStripRows, target.factors_at(row, first));
  }
  return tile.scales.coarse[0];
}

}  // namespace

std::unique_ptr<DeviceMatrix> Loader::load(const ops::LinearWeights& linear, FloatType type,
                                           Progress& progress) {
  const int columns = linear.segments.at(0)->columns();
  auto matrix = std::make_unique<DeviceMatrix>(columns, DeviceFloats(gpu_, linear.bias));
  const std::vector<Stack> stacks = stacks_of(linear, type);
  for (int first_output = 0; const Stack& stack : stacks) {
    DeviceMatrix::Part& part = matrix->parts.emplace_back(
        DeviceMatrix::Part{.first_output = first_output,
                           .outputs = padded(stack.rows),
                           .encoding = stack.shape().encoding,
                           .order = upload_order(stack.shape().order),
                           .memory = gpu_.allocate(stack.device_bytes())});
    first_output += stack.rows;
    gpu_.clear(part.memory.get(), stack.device_bytes());
    if (stack.tile() == nullptr) {
      load_floats(stack, part.weights.emplace<Rows>(Rows{part.memory.get(), padded(columns), type}),
                  progress);
      continue;
    }

    Tiles& tiles = part.weights.emplace<Tiles>(stack.tiles());
    tiles.codes = part.memory.get();
    tiles.factors = tiles.codes + tiles.code_bytes(part.outputs);
    auto* const end = reinterpret_cast<float*>(tiles.from(part.outputs).factors);
    const TileTarget target{tiles, stack.input_scale() ? end : nullptr};
    stack.is_unrounded() ? round_on_device(stack, target, progress)
                         : upload_tiles(stack, target, progress);
    if (stacks.size() > 1 || !gpu_.card().multiplies_fp8()) continue;
    matrix->input_scale = stack.input_scale();
    matrix->row_scales = target.scales;
  }
  return matrix;
}

void Loader::load_into(const Stack& stack, const Tiles& target, FloatType type,
                       Progress& progress) {
  if (stack.tile() == nullptr)
    return load_floats(stack, {target.codes, target.stride, type}, progress);
  stack.is_unrounded() ? round_on_device(stack, {target, nullptr}, progress)
                       : upload_tiles(stack, {target, nullptr}, progress);
}

void Loader::load_floats(const Stack& stack, Rows target, Progress& progress) {
  for (const quant::Weights& segment : stack.segments) {
    const auto origin = segment->random_origin();
    if (origin) gpu_.launch(DrawWeights{segment->rows(), segment->columns(), *origin, target});
    for_each_batch(segment->rows(), target.row_bytes(), [&](int first, int count) {
      if (!origin) upload_floats(*segment, first, count, target.from(first));
      count_as_loaded(*segment, first, count, progress);
    });
    target = target.from(segment->rows());
  }
}

void Loader::upload_floats(const quant::WeightRows& source, int first, int count,
                           const Rows& target) {
  Stage& stage = take_stage(count * target.row_bytes());
  const Rows staged{stage.memory.at(), target.stride, target.type};
  pool_.for_each(count, [&](int row, int /*thread*/) {
    source.read_floats(first + row, 0, source.columns(), staged.at(row));
    std::fill(staged.at(row, source.columns()), staged.at(row + 1), std::byte{0});
  });
  gpu_.copy(target.data, staged.data, count * target.row_bytes());
  stage.emptied = gpu_.mark();
}

void Loader::upload_tiles(const Stack& stack, const TileTarget& target, Progress& progress) {
  const Tiles& tiles = target.tiles;
  const std::size_t strip_bytes =
      tiles.code_bytes(kStripRows) + tiles.factor_bytes(kStripRows) + kStripRows * sizeof(float);
  const int all_rows = round_up(stack.rows, kStripRows);
  for_each_batch(all_rows, strip_bytes / kStripRows, [&](int first, int count) {
    Stage& stage = take_stage(count / kStripRows * strip_bytes);
    const Tiles staged{stage.memory.at(), stage.memory.at(tiles.code_bytes(count)), tiles.stride,
                       tiles.layout};
    auto* const scales = reinterpret_cast<float*>(staged.from(count).factors);
    pool_.for_each(count / kStripRows, [&](int index, int /*thread*/) {
      const int top = index * kStripRows;
      std::fill_n(staged.from(top).codes, tiles.code_bytes(kStripRows), std::byte{0});
      std::fill_n(staged.from(top).factors, tiles.factor_bytes(kStripRows), std::byte{0});
      std::fill_n(scales + top, kStripRows, 0.0F);
      for_each_share(stack, first + top, kStripRows,
                     [&](const quant::WeightRows& source, int own_first, int rows, int place) {
                       for (int i = 0, row = place - first; i < rows; ++i, ++row)
                         scales[row] = pack_row(source, own_first + i, staged, row);
                     });
    });
    gpu_.copy(tiles.from(first).codes, staged.codes, tiles.code_bytes(count));
    gpu_.copy(tiles.from(first).factors, staged.factors, tiles.factor_bytes(count));
    if (target.scales != nullptr) gpu_.copy(target.scales + first, scales, count * sizeof(float));
    stage.emptied = gpu_.mark();
    for_each_share(stack, first, count,
                   [&](const quant::WeightRows& source, int own_first, int rows, int /*place*/) {
                     count_as_loaded(source, own_first, rows, progress);
                   });
  });
}

void Loader::round_on_device(const Stack& stack, const TileTarget& target, Progress& progress) {
  for (int first_row = 0; const quant::Weights& segment : stack.segments) {
    const quant::WeightRows& source = *segment->unrounded();
    Rows floats{nullptr, target.tiles.stride, std::get<FloatType>(source.encoding())};
    for_each_batch(source.rows(), floats.row_bytes(), [&](int first, int count) {
      unrounded_.make_room(gpu_, count * floats.row_bytes());
      floats.data = unrounded_.at();
      upload_floats(source, first, count, floats);
      gpu_.launch(RoundWeights{count, source.columns(), floats, target.tiles, first_row + first,
                               target.scales});
      count_as_loaded(*segment, first, count, progress);
    });
    first_row += source.rows();
  }
}

std::shared_ptr<const std::byte> Loader::upload_order(const quant::ColumnOrder& order) {
  if (!order) return nullptr;
  if (last_order_ && *last_order_ == *order) return last_device_order_;
  const int count = padded(static_cast<int>(order->size()));
  Stage& stage = take_stage(count * sizeof(int));
  std::fill_n(stage.memory.at<int>(), count, quant::kPadding);
  std::ranges::copy(*order, stage.memory.at<int>());
  Memory memory = gpu_.allocate(count * sizeof(int));
  gpu_.copy(memory.get(), stage.memory.at(), count * sizeof(int));
  stage.emptied = gpu_.mark();
  last_order_ = order;
  return last_device_order_ = std::move(memory);
}

Loader::Stage& Loader::take_stage(std::size_t bytes) {
  Stage& stage = stages_[uploads_++ % stages_.size()];
  if (stage.emptied) stage.emptied->wait();
  stage.memory.make_room(gpu_, bytes);
  return stage;
}

}  // namespace chaski::backend::cuda

#include "backend/check/small_workload.h"

#include <algorithm>
#include <numeric>

namespace chaski::backend {
namespace {

constexpr int kSmallVocabulary = 300;
constexpr int kSmallWindow = 250;

/// All that decides which kernels some weights meet.
struct WeightKind {
  quant::Encoding encoding;
  bool is_ordered, is_unrounded;
  std::optional<bool> has_fixed_input_scale;

  explicit WeightKind(const quant::WeightRows& rows)
      : encoding(rows.encoding()),
        is_ordered(rows.shape().order != nullptr),
        is_unrounded(rows.unrounded() != nullptr) {
    if (auto* tile = std::get_if<quant::TileFormat>(&encoding))
      tile->unit = tile->has_byte_scales() ? 0x1p-4F : 1;
    if (const std::optional<float>& scale = rows.shape().input_scale)
      has_fixed_input_scale = *scale != 0;
  }

  bool operator==(const WeightKind&) const = default;
};

/// Tiles with another order of columns, or another scale for their inputs.
class ReshapedRows final : public quant::WeightRows {
 public:
  ReshapedRows(quant::Weights source, Shape shape)
      : WeightRows(std::move(shape)), source_(std::move(source)) {}

  void read_tile(int row, int index, quant::Tile& tile) const override {
    source_->read_tile(row, index, tile);
  }

 private:
  quant::Weights source_;
};

/// Random weights of the kind of `like`.
ops::LinearWeights random_like(const quant::WeightRows& like, int rows, int columns,
                               std::uint64_t key) {
  const WeightKind kind(like);
  const std::string& name = like.shape().format;
  if (kind.is_unrounded) {
    const quant::Weights floats =
        quant::random_rows(rows, columns, quant::format_of(FloatType::BF16), key);
    return {{quant::rounded_rows(floats, std::get<quant::TileFormat>(kind.encoding), name)}};
  }
  const quant::Weights source = quant::random_rows(rows, columns, {name, 0, 0, kind.encoding}, key);
  if (source->is_float()) return {{source}};
  quant::WeightRows::Shape shape = source->shape();
  shape.input_scale.reset();
  if (kind.has_fixed_input_scale) shape.input_scale = *kind.has_fixed_input_scale ? 0x1p-6F : 0;
  if (kind.is_ordered) {
    std::vector<int> backwards(columns);
    std::iota(backwards.rbegin(), backwards.rend(), 0);
    shape.order = std::make_shared<const std::vector<int>>(std::move(backwards));
  }
  return {{std::make_shared<ReshapedRows>(source, std::move(shape))}};
}

/// Adds `kind` to `seen`, and returns whether it is new there.
template <typename Kind>
bool is_new(std::vector<Kind>& seen, const Kind& kind) {
  if (std::ranges::count(seen, kind) > 0) return false;
  seen.push_back(kind);
  return true;
}

void add_matrices(const Workload& model, Workload& small) {
  std::vector<WeightKind> seen;
  for (const ops::LinearWeights& matrix : model.matrices) {
    for (const quant::Weights& segment : matrix.segments) {
      if (!is_new(seen, WeightKind(*segment))) continue;
      for (const int key : {1, 2})
        small.matrices.push_back(random_like(*segment, kSmallRows, kSmallColumns, key));
    }
  }
}

void add_experts(const Workload& model, Workload& small) {
  std::vector<std::array<WeightKind, 3>> seen;
  for (const auto& [routing, gating, experts] : model.expert_layers) {
    const quant::WeightRows &gate = *experts[0].gate.segments[0], &up = *experts[0].up.segments[0],
                            &down = *experts[0].down.segments[0];
    if (!is_new(seen, {WeightKind(gate), WeightKind(up), WeightKind(down)})) continue;
    ExpertLayer& layer = small.expert_layers.emplace_back(ExpertLayer{routing, gating});
    layer.routing.experts = 4;
    layer.routing.chosen = 2;
    layer.routing.groups = routing.chosen_groups < routing.groups ? 2 : 1;
    layer.routing.chosen_groups = 1;
    for (int key = 0; key < 3 * layer.routing.experts; key += 3) {
      layer.experts.push_back({random_like(gate, kSmallRows, kSmallExpertInputs, key),
                               random_like(up, kSmallRows, kSmallExpertInputs, key + 1),
                               random_like(down, kSmallExpertInputs, kSmallRows, key + 2)});
    }
    small.experts = {4, 2, kSmallExpertInputs, kSmallRows, false};
  }
}

void add_attention(const Workload& model, Workload& small) {
  std::vector<std::tuple<int, bool, bool>> seen;
  for (const AttentionParams& layer : model.attention) {
    if (!is_new(seen, {layer.heads.size, layer.softcap != 0, layer.sinks.empty()})) continue;
    small.attention.push_back(
        {.heads = {2, 1, layer.heads.size},
         .window = ops::kNoWindow,
         .scale = 1 / std::sqrt(static_cast<float>(layer.heads.size)),
         .softcap = layer.softcap != 0 ? 2.0F : 0,
         .sinks = layer.sinks.empty() ? layer.sinks : std::vector{1.0F, 4.0F}});
    small.cache.stores.push_back({1, layer.heads.size});
  }
  const auto has_window = [](const AttentionParams& layer) {
    return layer.window != ops::kNoWindow;
  };
  if (std::ranges::any_of(model.attention, has_window)) small.attention[0].window = kSmallWindow;
}

}  // namespace

Workload small_workload(const Workload& model) {
  Workload small{.name = model.name,
                 .dtype = model.dtype,
                 .buffers = {{kSmallColumns}},
                 .typical_encoding = model.typical_encoding,
                 .widest_input = kSmallColumns,
                 .widest_sum = kSmallColumns,
                 .adapted_matmuls = 1,
                 .cache_type = model.cache_type,
                 .vocabulary = kSmallVocabulary,
                 .has_draft_head = model.has_draft_head};
  add_matrices(model, small);
  add_experts(model, small);
  add_attention(model, small);
  for (ops::DeltaNetShape net : model.state.delta_nets) {
    net.key_heads = 1;
    net.value_heads = 2;
    is_new(small.state.delta_nets, net);
  }
  return small;
}

}  // namespace chaski::backend

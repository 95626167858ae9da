#include "model/loading/find_experts.h"

#include <algorithm>

#include "model/linear.h"

namespace chaski::model {
namespace {

constexpr std::string_view kIndexMark = "{}";

std::string with_index(std::string name, int expert) {
  const std::size_t mark = name.find(kIndexMark);
  return mark == std::string::npos ? name
                                   : name.replace(mark, kIndexMark.size(), std::to_string(expert));
}

/// Finds the experts of one layer, in whichever of the family's layouts it has.
class ExpertFinder {
 public:
  ExpertFinder(const ExpertsSpec& spec, int hidden, const TensorNames& names, int layer,
               TensorFinder& tensors)
      : spec_(spec),
        hidden_(hidden),
        names_(names),
        prefix_(names.layer(layer)),
        tensors_(tensors),
        layout_(*std::find_if(names.expert_layouts.begin(), names.expert_layouts.end() - 1,
                              [&](const ExpertLayout& layout) { return is_stored(layout); })) {}

  ops::ExpertWeights expert(int index) {
    const int width = spec_.width;
    if (layout_.gate_up.empty()) {
      return {matrix(layout_.gate, index, width, hidden_),
              matrix(layout_.up, index, width, hidden_),
              matrix(layout_.down, index, hidden_, width)};
    }
    const ops::LinearWeights both = matrix(layout_.gate_up, index, 2 * width, hidden_);
    return {half_of(both, 0), half_of(both, 1), matrix(layout_.down, index, hidden_, width)};
  }

  /// Comes after the experts.
  ops::RouterWeights router() {
    const int count = spec_.routing.experts;
    ops::RouterWeights router{
        tensors_.linear(prefix_ + layout_.router, count, hidden_, spec_.bias)};
    if (spec_.shared_gate) router.shared_gate = shared_gate();
    if (spec_.choice_bias)
      router.choice_bias = tensors_.vector(prefix_ + names_.choice_bias_tensor, count);
    // In GGUF, NVFP4 experts have taken these as the scales of their matrices.
    const std::string scales = prefix_ + names_.expert_scales_tensor;
    if (spec_.own_norms && !tensors_.has_found(scales))
      router.scales = tensors_.vector(scales, count);
    return router;
  }

  ExpertNorms norms() {
    const auto norm = [&](const std::string& name) {
      return tensors_.norm(prefix_ + name, hidden_, false);
    };
    return {{tensors_.vector(prefix_ + names_.router_norm_tensor, hidden_)},
            norm(names_.experts_norm),
            norm(names_.experts_output_norm),
            norm(names_.shared_output_norm)};
  }

 private:
  bool is_stored(const ExpertLayout& layout) const {
    return tensors_.has_any_under(
        prefix_ + with_index(layout.gate_up.empty() ? layout.gate : layout.gate_up, 0));
  }

  ops::LinearWeights matrix(const std::string& name, int expert, int rows, int columns) {
    if (name.find(kIndexMark) != std::string::npos)
      return tensors_.linear(prefix_ + with_index(name, expert), rows, columns, spec_.bias);
    return tensors_.linear_in_stack(prefix_ + name,
                                    {expert, spec_.routing.experts, layout_.is_transposed}, rows,
                                    columns, spec_.bias);
  }

  ops::LinearWeights half_of(const ops::LinearWeights& both, int half) const {
    if (!layout_.alternates) return slice(both, half * spec_.width, spec_.width);
    std::vector<int> rows = quant::Range{0, spec_.width}.members();
    for (int& row : rows) row = 2 * row + half;
    return pick(both, rows);
  }

  /// GGUF may keep its one row as a vector.
  ops::LinearWeights shared_gate() {
    const std::string module = prefix_ + names_.shared_expert_gate;
    if (tensors_.shape_of(module + ".weight").size() != 1)
      return tensors_.linear(module, 1, hidden_);
    return {{quant::one_row(tensors_.vector(module + ".weight", hidden_))}};
  }

  const ExpertsSpec& spec_;
  int hidden_;
  const TensorNames& names_;
  std::string prefix_;
  TensorFinder& tensors_;
  const ExpertLayout& layout_;
};

}  // namespace

void find_experts(const ModelSpec& spec, const TensorNames& names, int layer, TensorFinder& tensors,
                  LayerWeights& weights) {
  const std::optional<ExpertsSpec>& experts = spec.layers[layer].experts;
  if (!experts) return;
  ExpertFinder finder(*experts, spec.hidden, names, layer, tensors);
  for (int index = 0; index < experts->routing.experts; ++index)
    weights.experts.push_back(finder.expert(index));
  weights.router = finder.router();
  if (experts->own_norms) weights.expert_norms = finder.norms();
}

}  // namespace chaski::model

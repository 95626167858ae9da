#include "model/lora/adapter.h"

#include <algorithm>
#include <atomic>
#include <cctype>
#include <cmath>
#include <set>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "base/units.h"
#include "model/loading/stored_segments.h"
#include "model/lora/stored_adapter.h"
#include "model/model.h"

namespace chaski::model {
namespace {

// Devices keep adapters in float16.
constexpr float kLargestWeight = 65504;

/// A module's name without its layer's number.
std::string kind_of_module(std::string module) {
  std::erase_if(module, [](unsigned char c) { return std::isdigit(c) != 0; });
  return module;
}

/// Puts an adapter's modules into the decoder's projections.
class Assembler {
 public:
  Assembler(const ModelSpec& spec, const StoredAdapter& stored)
      : spec_(spec), stored_(stored), names_(names_in(stored, spec)) {}

  Adapter assemble() {
    adapter_.matmuls.resize(spec_.layer_count() * kParts);
    for (int layer = 0; layer < spec_.layer_count(); ++layer) {
      const std::size_t before = used_.size();
      for (const Projection& projection : projections_of(spec_, layer))
        adapter_.matmuls[projection.index()] = low_rank_of(projection);
      if (used_.size() == before && stored_.covers_all_layers && has_adapted_kind(layer))
        refuse(fmt::format("it has nothing for layer {}", layer));
    }
    for (const auto& [module, update] : stored_.updates) {
      if (used_.contains(module)) continue;
      if (module == names_.head || is_beyond_projections(module))
        fail("{}: adapting {} is not supported", stored_.path.string(), module);
      refuse(fmt::format("the model has no projection {:.200}", module));
    }
    return std::move(adapter_);
  }

 private:
  /// Whether the layer has a kind of module that the adapter changes. A delta net has no q_proj,
  /// so an adapter of that kind alone rightly has nothing for it.
  bool has_adapted_kind(int layer) const {
    std::set<std::string> kinds;
    for (const Projection& projection : projections_of(spec_, layer)) {
      for (const StoredSegment& segment : stored_segments(spec_, names_, projection))
        kinds.insert(kind_of_module(segment.module));
    }
    return std::ranges::any_of(stored_.updates, [&](const auto& update) {
      return kinds.contains(kind_of_module(update.first));
    });
  }

  /// Whether the module is a router, a routed expert or what makes the layer inputs.
  bool is_beyond_projections(const std::string& module) const {
    const auto is_router = [&](const ExpertLayout& layout) {
      return module.ends_with(layout.router);
    };
    if (spec_.layer_input_width > 0 && module.ends_with(names_.layer_input_projection)) return true;
    return spec_.experts() != nullptr && (module.find(".experts") != std::string::npos ||
                                          module.ends_with(names_.shared_expert_gate) ||
                                          std::ranges::any_of(names_.expert_layouts, is_router));
  }

  [[noreturn]] void refuse(std::string_view problem) const {
    fail("the adapter {} is for another model{}: {}", stored_.path.string(),
         stored_.base.empty() ? "" : fmt::format(" ({:.100})", stored_.base), problem);
  }

  ops::LowRank low_rank_of(const Projection& projection) {
    ops::LowRank matmul{0, projection.inputs, projection.outputs()};
    std::string last_module;
    int first_output = 0;
    for (const StoredSegment& segment : stored_segments(spec_, names_, projection)) {
      if (const auto found = stored_.updates.find(segment.module); found != stored_.updates.end()) {
        // The segments of a fused module share its ranks.
        if (std::exchange(last_module, segment.module) != segment.module)
          add_ranks(segment, found->second, matmul);
        set_outputs(segment, found->second, first_output, matmul);
        check_weights(segment.module, matmul);
      }
      first_output += static_cast<int>(segment.rows.size());
    }
    return matmul;
  }

  /// Appends the module's ranks, with zeros for all their outputs.
  void add_ranks(const StoredSegment& segment, const StoredAdapter::Update& update,
                 ops::LowRank& matmul) {
    const auto& [a, b, scale] = update;
    if (a->columns() != matmul.inputs || b->rows() != segment.module_rows)
      refuse(fmt::format("its {} is {} × {}, not {} × {}", segment.module, b->rows(), a->columns(),
                         segment.module_rows, matmul.inputs));
    used_.insert(segment.module);
    adapter_.largest_rank = std::max(adapter_.largest_rank, a->rows());
    for (int row = 0; row < a->rows(); ++row, ++matmul.rank) {
      matmul.a.resize(matmul.a.size() + matmul.inputs);
      const std::span own = std::span(matmul.a).last(matmul.inputs);
      dequantize_row(*a, row, own);
      const std::vector<float> stored(own.begin(), own.end());
      for (std::size_t input = 0; input < segment.columns.size(); ++input)
        own[input] = stored[segment.columns[input]];
    }
    matmul.b.resize(std::size_t{1} * matmul.rank * matmul.outputs);
  }

  /// Fills in the segment's outputs for the last ranks.
  static void set_outputs(const StoredSegment& segment, const StoredAdapter::Update& update,
                          int output, ops::LowRank& matmul) {
    std::vector<float> column(update.a->rows());
    const std::size_t first_rank = matmul.rank - column.size();
    for (const int row : segment.rows) {
      dequantize_row(*update.b, row, column);
      for (std::size_t rank = 0; rank < column.size(); ++rank)
        matmul.b[(first_rank + rank) * matmul.outputs + output] = update.scale * column[rank];
      ++output;
    }
  }

  void check_weights(const std::string& module, const ops::LowRank& matmul) const {
    const auto is_held = [](float weight) { return std::abs(weight) <= kLargestWeight; };
    if (!std::ranges::all_of(matmul.a, is_held) || !std::ranges::all_of(matmul.b, is_held))
      fail("{}: {} has weights that are not numbers, or are too large", stored_.path.string(),
           module);
  }

  const ModelSpec& spec_;
  const StoredAdapter& stored_;
  TensorNames names_;
  std::set<std::string> used_;
  Adapter adapter_;
};

}  // namespace

Adapter adapter_for(const ModelSpec& spec, const StoredAdapter& stored) {
  static std::atomic<std::uint64_t> last_identity = 0;
  if (!stored.replacements.empty())
    fail("{} replaces {:.200} (modules_to_save), so merge it first, with chaski convert --lora",
         stored.path.string(), stored.replacements.begin()->first);
  Adapter adapter = Assembler(spec, stored).assemble();
  check_unchanged(stored.files);
  adapter.identity = ++last_identity;
  adapter.trained_with = stored.trained_with;
  for (const TokenId token : adapter.trained_with.end_tokens) {
    if (token < 0 || token >= spec.vocabulary)
      fail("the adapter {} is for another model: there is no token {}", stored.path.string(),
           token);
  }
  return adapter;
}

Adapter open_adapter(const Model& model, const std::string& name) {
  Adapter adapter = adapter_for(model.spec, open_stored_adapter(name, model.options.offline));
  const std::string& rounding = adapter.trained_with.quantization;
  if (!rounding.empty() && model.options.quantization.empty() && model.weights.typical().is_float())
    log_warning("{} was trained on a rounded base; --quantization {} gives the same one", name,
                rounding);
  return adapter;
}

bool fits(const Adapter& adapter, const ModelSpec& spec) {
  return std::ssize(adapter.matmuls) == spec.layer_count() * kParts &&
         std::ranges::all_of(projections_of(spec), [&](const Projection& projection) {
           const ops::LowRank& own = adapter.matmuls[projection.index()];
           return own.inputs == projection.inputs && own.outputs == projection.outputs();
         });
}

std::uint64_t max_adapter_weights(const ModelSpec& spec, int rank) {
  std::uint64_t weights = 0;
  for (const Projection& projection : projections_of(spec)) {
    weights += round_up<std::uint64_t>(rank * projection.segments.size(), 16) *
               (round_up(projection.inputs, 64) + round_up(projection.outputs(), 64));
  }
  return weights;
}

}  // namespace chaski::model

#include "model/lora/adapter.h"

#include <algorithm>
#include <atomic>
#include <cmath>

#include "base/error.h"
#include "base/units.h"
#include "model/config/architecture.h"
#include "model/linear.h"
#include "model/lora/peft.h"

namespace chaski::model {
namespace {

using enum Part;

// Devices keep adapters in float16.
constexpr float kLargestWeight = 65504;

/// A matmul that nothing changes yet.
ops::LowRank shape_of(const ModelSpec& spec, Part matmul) {
  if (matmul == Qkv) return {0, spec.hidden, spec.qkv_width()};
  if (matmul == AttentionOutput) return {0, spec.query_width(), spec.hidden};
  return matmul == Down ? ops::LowRank{0, spec.feed_forward, spec.hidden}
                        : ops::LowRank{0, spec.hidden, spec.feed_forward};
}

/// Takes a folder's modules one by one.
class Assembler {
 public:
  Assembler(const ModelSpec& spec, const PeftFolder& folder)
      : spec_(spec),
        folder_(folder),
        left_(folder.updates),
        names_(architecture_of(spec).names(spec)) {
    if (!left_.begin()->first.starts_with(names_.root) &&
        left_.begin()->first.starts_with(names_.layers))
      names_.root.clear();
  }

  Adapter assemble() {
    for (int layer = 0; layer < spec_.layers; ++layer) {
      const std::size_t before = left_.size();
      add_layer(names_.layer(layer));
      if (left_.size() == before && folder_.covers_all_layers)
        refuse(fmt::format("it has nothing for layer {}", layer));
    }
    if (left_.empty()) return std::move(adapter_);
    const std::string& module = left_.begin()->first;
    if (module == names_.head)
      fail("{}: adapting {} is not supported", folder_.path.string(), module);
    refuse(fmt::format("the model has no product {:.200}", module));
  }

 private:
  [[noreturn]] void refuse(std::string_view problem) const {
    fail("the adapter {} is for another model{}: {}", folder_.path.string(),
         folder_.base.empty() ? "" : fmt::format(" ({:.100})", folder_.base), problem);
  }

  /// Adds the ranks of a module that makes `outputs` of the matmul.
  void take(const std::string& module, quant::Range outputs, ops::LowRank& matmul) {
    const auto entry = left_.extract(module);
    if (!entry) return;
    const auto& [a, b, scale] = entry.mapped();
    if (a->columns() != matmul.inputs || b->rows() != outputs.count)
      refuse(fmt::format("its {} is {} × {}, not {} × {}", module, b->rows(), a->columns(),
                         outputs.count, matmul.inputs));
    const std::size_t first = matmul.rank;
    const int rank = a->rows();
    adapter_.largest_rank = std::max(adapter_.largest_rank, rank);
    matmul.rank += rank;
    matmul.a.resize((first + rank) * matmul.inputs);
    matmul.b.resize((first + rank) * matmul.outputs);
    for (int row = 0; row < rank; ++row)
      dequantize_row(*a, row,
                     std::span(matmul.a).subspan((first + row) * matmul.inputs, matmul.inputs));
    std::vector<float> column(rank);
    for (int output = 0; output < outputs.count; ++output) {
      dequantize_row(*b, output, column);
      for (int row = 0; row < rank; ++row)
        matmul.b[(first + row) * matmul.outputs + outputs.first + output] = scale * column[row];
    }
    for (const std::vector<float>* weights : {&matmul.a, &matmul.b}) {
      if (!std::ranges::all_of(*weights,
                               [](float weight) { return std::abs(weight) <= kLargestWeight; }))
        fail("{}: {} has weights that are not numbers, or are too large", folder_.path.string(),
             module);
    }
  }

  ops::LowRank whole(const std::string& module, ops::LowRank matmul) {
    take(module, {0, matmul.outputs}, matmul);
    return matmul;
  }

  ops::LowRank qkv_of(const std::string& layer) {
    ops::LowRank qkv = whole(layer + names_.qkv, shape_of(spec_, Qkv));
    if (names_.qkv_by_group) {
      std::vector<int> order;
      for (const std::vector<int>& rows : rows_by_group(spec_))
        order.insert(order.end(), rows.begin(), rows.end());
      qkv = qkv.with_outputs(order);
    }
    const int queries = spec_.query_width(), keys = spec_.kv_width();
    take(layer + names_.query, {0, queries}, qkv);
    take(layer + names_.key, {queries, keys}, qkv);
    take(layer + names_.value, {queries + keys, keys}, qkv);
    if (!names_.rope_pairs) return qkv;
    std::vector<int> order = pairs_to_halves(spec_, queries + keys);
    std::ranges::copy(quant::Range{queries + keys, keys}.members(), std::back_inserter(order));
    return qkv.with_outputs(order);
  }

  void add_layer(const std::string& layer) {
    std::vector<ops::LowRank>& matmuls = adapter_.matmuls;
    matmuls.push_back(qkv_of(layer));
    matmuls.push_back(whole(layer + names_.attention_output, shape_of(spec_, AttentionOutput)));
    const int width = spec_.feed_forward;
    const ops::LowRank fused = whole(layer + names_.gate_up, {0, spec_.hidden, 2 * width});
    for (const bool is_up : {false, true}) {
      ops::LowRank half = fused.with_outputs(quant::Range{is_up ? width : 0, width}.members());
      matmuls.push_back(is_up || spec_.is_gated()
                            ? whole(layer + (is_up ? names_.up : names_.gate), half)
                            : half);
    }
    matmuls.push_back(whole(layer + names_.down, shape_of(spec_, Down)));
  }

  const ModelSpec& spec_;
  const PeftFolder& folder_;
  std::map<std::string, PeftFolder::Update> left_;
  TensorNames names_;
  Adapter adapter_;
};

}  // namespace

Adapter adapter_for(const ModelSpec& spec, const PeftFolder& folder) {
  static std::atomic<std::uint64_t> last_identity = 0;
  Adapter adapter = Assembler(spec, folder).assemble();
  check_unchanged(folder.files);
  adapter.identity = ++last_identity;
  return adapter;
}

bool fits(const Adapter& adapter, const ModelSpec& spec) {
  if (std::ssize(adapter.matmuls) != spec.layers * kAdaptedMatmuls) return false;
  return std::ranges::all_of(std::array{Qkv, AttentionOutput, Up}, [&](Part matmul) {
    const ops::LowRank& own = adapter.matmuls[Adapter::index_of(0, matmul)];
    return own.inputs == shape_of(spec, matmul).inputs &&
           own.outputs == shape_of(spec, matmul).outputs;
  });
}

std::uint64_t max_adapter_weights(const ModelSpec& spec, int rank) {
  std::uint64_t weights = 0;
  for (const Part matmul : {Qkv, AttentionOutput, Gate, Up, Down}) {
    const ops::LowRank shape = shape_of(spec, matmul);
    weights += std::uint64_t{1} * round_up(matmul == Qkv ? 3 * rank : rank, 16) *
               (round_up(shape.inputs, 64) + round_up(shape.outputs, 64));
  }
  return weights * spec.layers;
}

}  // namespace chaski::model

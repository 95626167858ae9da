#include "plan/training/training_memory.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/nearest.h"
#include "base/units.h"
#include "model/footprint.h"
#include "model/loading/stored_segments.h"

namespace chaski::plan {
namespace {

// The device's context, its libraries, and DeepSpeed's buckets.
constexpr std::uint64_t kRuntimeBytes = std::uint64_t{2} << 30;
// A float32 copy of a weight, and Adam's two moments.
constexpr std::uint64_t kOptimizerBytes = 12;
// DeepSpeed gathers a share of the gradients in float32 as well.
constexpr std::uint64_t kSharedGradientBytes = 6;

/// What bitsandbytes keeps of a matrix. NF4 has a byte of scale for each 64 weights, and a float
/// for each 256 of those. Int8 has a float for each row.
std::uint64_t bitsandbytes_bytes(int bits, std::uint64_t inputs, std::uint64_t outputs) {
  const std::uint64_t weights = inputs * outputs, scales = weights / 64;
  if (bits == 8) return weights + sizeof(float) * outputs;
  return weights / 2 + scales + sizeof(float) * scales / 256;
}

/// A projection's segment, under Llama's name for it.
struct Module {
  std::string name;
  model::Part input;
  std::uint64_t inputs, outputs;
};

/// The dense ones of the last layer, which stands for all.
std::vector<Module> modules_of(const model::ModelSpec& spec) {
  std::vector<Module> modules;
  for (const model::Projection& projection : projections_of(spec, spec.layer_count() - 1)) {
    for (const auto& [path, module_rows, rows, columns] : stored_segments(spec, {}, projection)) {
      modules.push_back({path.substr(path.rfind('.') + 1), projection.input(),
                         static_cast<std::uint64_t>(projection.inputs), rows.size()});
    }
  }
  return modules;
}

std::vector<Module> adapted(std::vector<Module> modules, const std::vector<std::string>& targets) {
  if (targets == std::vector<std::string>{"all"}) return modules;
  std::vector<std::string_view> names(modules.size());
  std::ranges::transform(modules, names.begin(), &Module::name);
  for (const std::string& target : targets) {
    if (std::ranges::count(names, target) == 0)
      fail("the LoRA target {} is not known; use all, or Llama's names, such as {}", target,
           nearest_names(target, names));
  }
  std::erase_if(
      modules, [&](const Module& module) { return std::ranges::count(targets, module.name) == 0; });
  return modules;
}

std::string millions(std::uint64_t count) {
  return fmt::format("{:.0f} million", static_cast<double>(count) / 1e6);
}

MemoryBreakdown::Part state(const char* name, std::uint64_t parameters, std::uint64_t bytes,
                            int sharers) {
  return {name, parameters * bytes / sharers,
          fmt::format("{} × {} B{}", millions(parameters), bytes,
                      sharers > 1 ? fmt::format(" ÷ {}", sharers) : "")};
}

}  // namespace

TrainingMemory::TrainingMemory(const model::Model& model, TrainingJob job)
    : spec_(model.spec),
      job_(std::move(job)),
      parameters_(footprint_of(spec_, model.weights, model.cache_type).parameters),
      trained_(parameters_) {
  std::uint64_t layer = 0;
  for (const Module& module : modules_of(spec_)) layer += module.inputs * module.outputs;
  if (const model::ExpertsSpec* experts = spec_.experts())
    layer += std::uint64_t{3} * experts->routing.experts * experts->width * spec_.hidden;
  largest_module_ = std::max(layer, std::uint64_t{1} * spec_.vocabulary * spec_.hidden);
  if (!job_.is_lora) return;

  if (job_.quantization_bit > 0) count_quantized();
  trained_ = 0;
  std::set saved_inputs = {model::Part::AttentionOutput};
  for (const auto& [name, input, inputs, outputs] : adapted(modules_of(spec_), job_.lora_targets)) {
    trained_ += std::uint64_t{1} * spec_.layer_count() * job_.lora_rank * (inputs + outputs);
    // In mixed precision each adapter casts its input, and so saves a copy of its own.
    const bool saves_input = saved_inputs.insert(input).second || job_.float_bytes == 2;
    saved_by_adapters_ += job_.float_bytes * (job_.lora_rank + (saves_input ? inputs : 0));
  }
}

// bitsandbytes replaces linear modules. It leaves the embedding, the head and packed experts.
void TrainingMemory::count_quantized() {
  for (const model::Projection& projection : projections_of(spec_)) {
    for (const std::uint64_t outputs : projection.segments) {
      quantized_ += projection.inputs * outputs;
      quantized_bytes_ += bitsandbytes_bytes(job_.quantization_bit, projection.inputs, outputs);
      largest_quantized_ = std::max(largest_quantized_, projection.inputs * outputs);
    }
  }
}

MemoryBreakdown::Part TrainingMemory::weights(int sharers) const {
  const std::uint64_t floats = parameters_ - quantized_ + (job_.is_lora ? trained_ : 0);
  if (quantized_ == 0) return state("weights", floats, job_.float_bytes, sharers);
  return {"weights", (quantized_bytes_ + floats * job_.float_bytes) / sharers,
          fmt::format("({} × {:.2f} bits + {} × {} B){}", millions(quantized_),
                      8 * static_cast<double>(quantized_bytes_) / static_cast<double>(quantized_),
                      millions(floats), job_.float_bytes,
                      sharers > 1 ? fmt::format(" ÷ {}", sharers) : "")};
}

std::uint64_t TrainingMemory::saved_by_norm() const {
  const std::uint64_t row = std::uint64_t{1} * job_.float_bytes * spec_.hidden;
  // Trained weights also need the row before the scale, and the matmul after it needs its input.
  if (spec_.layer_norm) return row + (job_.is_lora ? 0 : row);
  return sizeof(float) * spec_.hidden + (job_.is_lora ? 0 : 2 * row);
}

std::uint64_t TrainingMemory::saved_by_layer() const {
  const model::LayerSpec& layer = spec_.layers.back();
  const ops::Heads& heads = layer.attention.heads;
  // Fused attention saves its queries, keys, values and output, but no scores.
  const std::uint64_t attention = 2 * (heads.query_width() + heads.kv_width());
  const std::uint64_t chosen = layer.experts ? layer.experts->routing.chosen : 0;
  const std::uint64_t width = layer.mlp.width + (layer.experts ? chosen * layer.experts->width : 0);
  // Each of a token's experts also saves its own copy of its input and of its output.
  const std::uint64_t mlp =
      width * ((layer.mlp.gated ? 3 : 1) + (job_.is_lora ? 0 : 1)) + 2 * chosen * spec_.hidden;
  const std::uint64_t head_norms =
      layer.attention.qk_norm ? saved_by_norm() * attention / 2 / spec_.hidden : 0;
  const int norms = (layer.wiring.shared_norm ? 1 : 2) + (layer.wiring.output_norms ? 2 : 0);
  return norms * saved_by_norm() + head_norms + job_.float_bytes * (attention + mlp) +
         sizeof(float) * heads.queries + saved_by_adapters_;
}

void TrainingMemory::add_activations(MemoryBreakdown& breakdown) const {
  const std::uint64_t layer = saved_by_layer();
  const std::uint64_t kept =
      job_.recomputes ? std::uint64_t{1} * job_.float_bytes * spec_.hidden : layer;
  const std::uint64_t logits = sizeof(float) * spec_.vocabulary;
  const std::uint64_t head = saved_by_norm() + logits;
  breakdown.parts.push_back(
      {"activations", job_.tokens * (spec_.layer_count() * kept + head),
       fmt::format("{} tokens × ({} layers × {} + {} for the loss)", job_.tokens,
                   spec_.layer_count(), format_bytes(kept), format_bytes(head))});
  // The loss's two gradients are freed, with its logits, before any layer has its own.
  const std::uint64_t in_a_layer = (job_.recomputes ? 2 : 1) * layer;
  const std::uint64_t passing = std::max(2 * logits, in_a_layer - std::min(in_a_layer, logits));
  breakdown.parts.push_back(
      {"backward", job_.tokens * passing,
       fmt::format("{} tokens × {} of {} gradients", job_.tokens, format_bytes(passing),
                   passing == 2 * logits ? "the logits'" : "a layer's")});
}

MemoryBreakdown TrainingMemory::breakdown(int cards, int zero_stage) const {
  const auto sharers = [&](int from_stage) { return zero_stage >= from_stage ? cards : 1; };
  const std::uint64_t own_bytes = job_.float_bytes;
  MemoryBreakdown breakdown;
  if (!job_.offloads_weights) breakdown.parts.push_back(weights(sharers(3)));
  if (quantized_ > 0)
    breakdown.parts.push_back(state("dequantized", largest_quantized_, own_bytes, 1));
  if (zero_stage == 3)
    breakdown.parts.push_back(
        state("gathered", largest_module_, own_bytes * (job_.is_lora ? 1 : 2), 1));
  if (!job_.offloads_optimizer) {
    breakdown.parts.push_back(
        state("gradients", trained_,
              zero_stage >= 2 && own_bytes == 2 ? kSharedGradientBytes : own_bytes, sharers(2)));
    breakdown.parts.push_back(state("optimizer", trained_,
                                    own_bytes == 2 ? kOptimizerBytes : kOptimizerBytes - own_bytes,
                                    sharers(1)));
  }
  add_activations(breakdown);
  breakdown.parts.push_back({"runtime", kRuntimeBytes, "the driver, libraries and buffers"});
  return breakdown;
}

std::uint64_t TrainingMemory::host_bytes() const {
  return (job_.offloads_optimizer ? trained_ * (kOptimizerBytes + sizeof(float)) : 0) +
         (job_.offloads_weights ? quantized_bytes_ + (parameters_ - quantized_) * job_.float_bytes
                                : 0);
}

}  // namespace chaski::plan

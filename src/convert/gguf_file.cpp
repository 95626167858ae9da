#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/progress.h"
#include "base/strings.h"
#include "base/system/files.h"
#include "convert/gguf_keys.h"
#include "convert/writers.h"
#include "model/config/generation_defaults.h"
#include "model/config/gguf_form.h"
#include "model/linear.h"
#include "model/loading/recipes.h"
#include "model/loading/stored_segments.h"
#include "quant/narrowing.h"

namespace chaski::convert {
namespace {

constexpr int kQuantizationVersion = 2;
constexpr int kRowsPerWrite = 1024;

struct PlannedTensor {
  checkpoint::GgufTensorInfo info;
  const quant::Format* format;
  std::vector<quant::Weights> segments;

  std::uint64_t row_bytes() const {
    return segments[0]->columns() / format->block_weights * format->block_bytes;
  }
  std::uint64_t bytes() const {
    std::uint64_t rows = 0;
    for (const quant::Weights& segment : segments) rows += segment->rows();
    return rows * row_bytes();
  }
};

ops::LinearWeights segment_of(const ops::LinearWeights& linear, int place) {
  ops::LinearWeights part{{linear.segments[place]}};
  if (linear.bias.empty()) return part;
  auto first = linear.bias.begin();
  for (int before = 0; before < place; ++before) first += linear.segments[before]->rows();
  part.bias.assign(first, first + part.segments[0]->rows());
  return part;
}

ops::LinearWeights in_stored_order(const ops::LinearWeights& segment,
                                   const model::StoredSegment& stored) {
  if (std::ranges::is_sorted(stored.rows)) return segment;
  const int first = std::ranges::min(stored.rows);
  std::vector<int> order(stored.rows.size());
  for (int own = 0; const int row : stored.rows) order[row - first] = own++;
  return model::pick(segment, order);
}

/// Lists a model's weights as llama.cpp names and orders them.
class Plan {
 public:
  Plan(const model::Model& model, const model::GgufForm& form, std::string recipe)
      : spec_(model.spec), names_(gguf_names(spec_, form)), recipe_(std::move(recipe)) {
    const model::ModelWeights& weights = model.weights;
    for (const auto& [name, divisors] : rope_tensors_of(spec_.main_rope()))
      add_vector(std::string(name), divisors);
    add(names_.embedding, weights.embedding, {.makes_logits = !weights.head});
    add(names_.embedding_norm, weights.embedding_norm);
    if (const std::optional<model::LayerInputWeights>& inputs = weights.layer_inputs) {
      add(names_.layer_input_table, inputs->table, {});
      add(names_.layer_input_projection, inputs->projection, {});
      add(names_.layer_input_projection_norm, inputs->norm);
    }
    for (int index = 0; index < spec_.layer_count(); ++index)
      add_layer(index, weights.layers[index]);
    add(names_.final_norm, weights.final_norm);
    if (weights.head) add(names_.head, *weights.head, {.makes_logits = true});
  }

  std::vector<PlannedTensor> tensors;

 private:
  void add_layer(int index, const model::LayerWeights& weights) {
    const std::string layer = names_.layer(index);
    add(layer + names_.attention_norm, weights.attention_norm);
    add(layer + names_.query_norm, weights.query_norm);
    add(layer + names_.key_norm, weights.key_norm);
    add(layer + names_.attention_output_norm, weights.attention_output_norm);
    add(layer + names_.mlp_norm, weights.mlp_norm);
    add(layer + names_.mlp_output_norm, weights.mlp_output_norm);
    add(layer + names_.layer_input_norm, weights.layer_input_norm);
    add_vector(layer + names_.sinks_tensor, weights.sinks);
    if (spec_.layers[index].wiring.layer_scale)
      add_vector(layer + names_.layer_scale_tensor, {weights.scale});
    if (!weights.experts.empty()) add_experts(index, weights);

    // In GGUF, the segments of a fused module follow each other.
    std::vector<ops::LinearWeights> module;
    for (const model::Projection& projection : projections_of(spec_, index)) {
      const std::vector segments = stored_segments(spec_, names_, projection);
      for (int place = 0; place < std::ssize(segments); ++place) {
        const model::StoredSegment& stored = segments[place];
        if (place == 2 && spec_.layers[index].attention.values_from_keys) continue;
        module.push_back(in_stored_order(segment_of(weights.at(projection.part), place), stored));
        if (std::ranges::max(stored.rows) + 1 < stored.module_rows) continue;
        add(stored.module, model::stack(std::exchange(module, {})),
            {.part = projection.part, .makes_values = place == 2, .layer = index});
      }
    }
  }

  void add_experts(int index, const model::LayerWeights& weights) {
    const std::string layer = names_.layer(index);
    const model::ExpertLayout& layout = names_.expert_layouts.back();
    const ops::RouterWeights& router = weights.router;
    // llama.cpp leaves routers in float32.
    add_in(quant::format_of(FloatType::F32), layer + layout.router, router.logits);
    if (router.shared_gate)
      add_in(quant::format_of(FloatType::F32), layer + names_.shared_expert_gate,
             *router.shared_gate);
    add_vector(layer + names_.choice_bias_tensor, router.choice_bias);
    add_vector(layer + names_.expert_scales_tensor, router.scales);
    if (const std::optional<model::ExpertNorms>& norms = weights.expert_norms) {
      add_vector(layer + names_.router_norm_tensor, norms->router.scale);
      add(layer + names_.experts_norm, norms->input);
      add(layer + names_.experts_output_norm, norms->output);
      add(layer + names_.shared_output_norm, norms->shared_output);
    }
    using Expert = ops::ExpertWeights;
    add_stack(layer + layout.gate, weights.experts, &Expert::gate, {model::Part::Gate}, index);
    add_stack(layer + layout.up, weights.experts, &Expert::up, {model::Part::Up}, index);
    add_stack(layer + layout.down, weights.experts, &Expert::down, {model::Part::Down}, index);
  }

  /// One matrix of every expert, as a tensor of three axes.
  void add_stack(const std::string& module, const std::vector<ops::ExpertWeights>& experts,
                 ops::LinearWeights ops::ExpertWeights::* matrix, model::MatrixPlace place,
                 int layer) {
    std::vector<ops::LinearWeights> matrices(experts.size());
    std::ranges::transform(experts, matrices.begin(), matrix);
    const std::size_t first = tensors.size();
    place.layer = layer;
    add(module, model::stack(matrices), place);
    for (PlannedTensor& tensor : std::span(tensors).subspan(first)) {
      std::vector<std::int64_t>& shape = tensor.info.shape;
      shape[0] /= std::ssize(experts);
      shape.insert(shape.begin(), std::ssize(experts));
    }
  }

  void add(const std::string& module, const ops::LinearWeights& linear, model::MatrixPlace place) {
    place.columns = linear.segments[0]->columns();
    place.layers = spec_.layer_count();
    // llama.cpp gives Q4_0's head more bits too.
    const bool is_q4_0_head = place.makes_logits && recipe_ == "Q4_0";
    const quant::Format* format = gguf_format_at(is_q4_0_head ? "Q6_K" : recipe_, place);
    // Rounding MXFP4 again would only lose digits, and take more bytes.
    const auto is_mxfp4 = [](const quant::Weights& segment) {
      return segment->shape().format == "MXFP4";
    };
    if (format->block_weights > 1 && std::ranges::all_of(linear.segments, is_mxfp4))
      format = quant::find_format("MXFP4");
    add_in(*format, module, linear);
  }

  void add_in(const quant::Format& format, const std::string& module,
              const ops::LinearWeights& linear) {
    std::int64_t rows = 0;
    for (const quant::Weights& segment : linear.segments) rows += segment->rows();
    tensors.push_back(
        {{module + ".weight", std::string(format.name), {rows, linear.segments[0]->columns()}},
         &format,
         linear.segments});
    add_vector(module + ".bias", linear.bias);
  }

  void add(const std::string& module, const std::optional<ops::NormWeights>& norm) {
    if (!norm) return;
    add_vector(module + ".weight", norm->scale);
    add_vector(module + ".bias", norm->bias);
  }

  void add_vector(const std::string& name, const std::vector<float>& values) {
    if (values.empty()) return;
    tensors.push_back({{name, "F32", {std::ssize(values)}},
                       &quant::format_of(FloatType::F32),
                       {quant::one_row(values)}});
  }

  const model::ModelSpec& spec_;
  model::TensorNames names_;
  std::string recipe_;
};

void encode_row(const PlannedTensor& tensor, const quant::WeightRows& source, int row,
                std::uint8_t* out) {
  const std::vector<float> weights = finite_row(source, row, tensor.info.name);
  const quant::Format& format = *tensor.format;
  if (const auto* type = std::get_if<FloatType>(&format.encoding)) {
    if (*type == FloatType::F16 && std::ranges::any_of(weights, quant::overflows_half))
      fail("{} has weights too large for float16; use --quantization BF16", tensor.info.name);
    return with_float_type(*type, [&]<typename T>(T) {
      for (std::size_t i = 0; i < weights.size(); ++i)
        store_unaligned(out + i * sizeof(T), from_float<T>(weights[i]));
    });
  }
  for (std::size_t first = 0; first < weights.size();
       first += format.block_weights, out += format.block_bytes) {
    format.encode_block(&weights[first], out);
  }
}

void write_tensor(const PlannedTensor& tensor, ThreadPool& pool, OutputFile& file,
                  Progress& progress) {
  for (const quant::Weights& segment : tensor.segments) {
    for (int first = 0; first < segment->rows(); first += kRowsPerWrite) {
      const int rows = std::min(kRowsPerWrite, segment->rows() - first);
      std::string bytes(rows * tensor.row_bytes(), '\0');
      pool.for_each(rows, [&](int row, int /*thread*/) {
        encode_row(tensor, *segment, first + row,
                   reinterpret_cast<std::uint8_t*>(&bytes[row * tensor.row_bytes()]));
      });
      segment->release(first, rows);
      file.write(bytes);
      progress.add(bytes.size());
    }
  }
  file.write(checkpoint::gguf_padding(tensor.bytes()));
}

void add_sampling_keys(const model::Model& model, checkpoint::GgufMetadata& metadata) {
  const SamplingParams& sampling = model.default_sampling;
  const SamplingParams neutral;
  if (sampling.temperature != neutral.temperature)
    metadata.emplace_back("general.sampling.temp", sampling.temperature);
  if (sampling.top_k > 0) metadata.emplace_back("general.sampling.top_k", sampling.top_k);
  if (sampling.top_p != neutral.top_p)
    metadata.emplace_back("general.sampling.top_p", sampling.top_p);
  if (sampling.min_p != neutral.min_p)
    metadata.emplace_back("general.sampling.min_p", sampling.min_p);
  if (sampling.repetition_penalty != neutral.repetition_penalty)
    metadata.emplace_back("general.sampling.penalty_repeat", sampling.repetition_penalty);
  if (std::string rest = model::generation_config_of(model); !rest.empty())
    metadata.emplace_back("chaski.generation_config", std::move(rest));
}

int file_type_of(const std::string& recipe) {
  return std::map<std::string, int>{{"F32", 0},  {"F16", 1},     {"Q4_0", 2},
                                    {"Q8_0", 7}, {"Q4_K_M", 15}, {"BF16", 32}}
      .at(recipe);
}

}  // namespace

void write_gguf_file(const Conversion& conversion, const std::filesystem::path& file) {
  const std::string recipe = to_upper(conversion.options.quantization);
  const model::GgufForm& form = architecture_of(conversion.model.spec).gguf;
  checkpoint::GgufMetadata metadata = {{"general.architecture", std::string(form.name)},
                                       {"general.file_type", file_type_of(recipe)},
                                       {"general.quantization_version", kQuantizationVersion}};
  add_shape_keys(conversion.model.spec, form, metadata);
  add_sampling_keys(conversion.model, metadata);
  add_vocabulary_keys(conversion.model, metadata);

  const Plan plan(conversion.model, form, recipe);
  std::vector<checkpoint::GgufTensorInfo> infos;
  std::uint64_t total = 0;
  for (const PlannedTensor& tensor : plan.tensors) {
    infos.push_back(tensor.info);
    total += tensor.bytes();
  }
  OutputFile output(file);
  output.write(gguf_header(metadata, infos));
  Progress progress("writing", total);
  for (const PlannedTensor& tensor : plan.tensors)
    write_tensor(tensor, conversion.pool, output, progress);
  output.close();
}

}  // namespace chaski::convert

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

/// A projection's segment, and where the file keeps it.
struct PlacedSegment {
  ops::LinearWeights weights;
  model::StoredSegment stored;
  model::MatrixPlace place;
};

ops::LinearWeights with_stored_columns(const PlacedSegment& segment) {
  if (segment.stored.columns.empty()) return segment.weights;
  const quant::Weights& source = segment.weights.segments[0];
  const auto compute = [source, columns = segment.stored.columns](int row, int first,
                                                                  std::span<float> out) {
    std::vector<float> own(columns.size()), stored(columns.size());
    dequantize_row(*source, row, own);
    for (std::size_t column = 0; column < own.size(); ++column)
      stored[columns[column]] = own[column];
    std::copy_n(&stored[first], out.size(), out.begin());
  };
  return {
      {quant::computed_rows(source->rows(), source->columns(), FloatType::F32, compute, {source})},
      segment.weights.bias};
}

/// The rows of one module, from the segments that it holds in any order.
ops::LinearWeights module_of(const std::vector<PlacedSegment>& segments) {
  struct Origin {
    std::size_t segment;
    int row;
  };
  std::vector<Origin> origins(segments[0].stored.module_rows);
  for (std::size_t index = 0; index < segments.size(); ++index) {
    for (int own = 0; const int row : segments[index].stored.rows) origins[row] = {index, own++};
  }
  std::vector<ops::LinearWeights> runs;
  for (auto origin = origins.begin(); origin != origins.end();) {
    const std::size_t segment = origin->segment;
    std::vector<int> rows;
    for (; origin != origins.end() && origin->segment == segment; ++origin)
      rows.push_back(origin->row);
    runs.push_back(model::pick(with_stored_columns(segments[segment]), rows));
  }
  return model::stack(runs);
}

/// Moves each run of `size` values, from the run `first` on, to the place that `order` gives it.
std::vector<float> reordered(const std::vector<float>& values, const std::vector<int>& order,
                             int first = 0, int size = 1) {
  std::vector<float> stored = values;
  for (int own = first; const int place : order)
    std::copy_n(&values[std::size_t{1} * size * own++], size,
                &stored[std::size_t{1} * size * (first + place)]);
  return stored;
}

quant::Weights side_by_side(const quant::Weights& left, const quant::Weights& right) {
  const auto compute = [left, right](int row, int first, std::span<float> out) {
    std::vector<float> both(left->columns() + right->columns());
    dequantize_row(*left, row, std::span(both).first(left->columns()));
    dequantize_row(*right, row, std::span(both).last(right->columns()));
    std::copy_n(&both[first], out.size(), out.begin());
  };
  return quant::computed_rows(left->rows(), left->columns() + right->columns(), FloatType::F32,
                              compute, {left, right});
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
    if (weights.draft_head) add_draft_head(*weights.draft_head);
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

    const std::optional<ops::DeltaNetShape>& net = spec_.layers[index].delta_net;
    if (net && weights.delta_net) add_delta_net(layer, *net, *weights.delta_net);
    add_projections(index, weights);
  }

  void add_projections(int index, const model::LayerWeights& weights) {
    const model::LayerSpec& layer = spec_.layers[index];
    std::vector<std::vector<PlacedSegment>> modules;
    for (const model::Projection& projection : projections_of(spec_, index)) {
      const std::vector segments = stored_segments(spec_, names_, projection);
      for (int place = 0; place < std::ssize(segments); ++place) {
        const bool makes_values = place == 2;
        if (makes_values && layer.attention.values_from_keys) continue;
        auto module = std::ranges::find(modules, segments[place].module,
                                        [](const auto& own) { return own[0].stored.module; });
        if (module == modules.end()) module = modules.emplace(module);
        module->push_back(
            {segment_of(weights.at(projection.part), place),
             segments[place],
             {.part = projection.part, .makes_values = makes_values, .layer = index}});
      }
    }
    for (const std::vector<PlacedSegment>& module : modules)
      add(module[0].stored.module, module_of(module), module.back().place);
  }

  void add_delta_net(const std::string& layer, const ops::DeltaNetShape& net,
                     const ops::DeltaNetWeights& weights) {
    const model::DeltaNetNames& names = names_.delta_net;
    const std::vector heads = stored_value_order(net, names, 1);
    add_vector(layer + names.decay_tensor, reordered(weights.decay_rates, heads));
    add_vector(layer + names.step_bias_tensor, reordered(weights.step_biases, heads));
    add(layer + names.norm, weights.norm);
    add_vector(layer + names.convolution_tensor,
               reordered(weights.convolution, stored_value_order(net, names, net.value_size),
                         2 * net.key_width(), net.taps));
    tensors.back().info.shape = {net.convolved_width(), net.taps};
  }

  /// From here on, the plan's spec and names are the head's.
  void add_draft_head(const model::DraftHeadWeights& head) {
    names_ = names_.of_draft_head(spec_.layer_count());
    spec_ = spec_.of_draft_head();
    const model::DraftHeadNames& names = names_.draft_head;
    add_layer(0, head.layer);
    add(names.root + names.embedding_norm, head.embedding_norm);
    add(names.root + names.hidden_norm, head.hidden_norm);
    add(names.root + names.projection,
        {{side_by_side(head.embedding_projection.segments[0], head.hidden_projection.segments[0])}},
        {});
    add(names.root + names.final_norm, head.final_norm);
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

  model::ModelSpec spec_;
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
  if (!form.is_supported)
    fail("GGUF cannot hold this model: the layout of \"{}\" is not settled", form.name);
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

#include <algorithm>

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
#include "quant/narrowing.h"

namespace chaski::convert {
namespace {

using Role = model::MatrixPlace::Role;

constexpr int kQuantizationVersion = 2;
constexpr int kRowsPerWrite = 1024;

struct PlannedTensor {
  checkpoint::GgufTensorInfo info;
  const quant::Format* format;
  std::vector<quant::Weights> segments;

  std::uint64_t row_bytes() const {
    return info.shape.back() / format->block_weights * format->block_bytes;
  }
  std::uint64_t bytes() const { return row_bytes() * (info.shape.size() == 1 ? 1 : info.shape[0]); }
};

/// Lists a model's weights as llama.cpp names and orders them.
class Plan {
 public:
  Plan(const model::Model& model, const model::GgufForm& form, std::string recipe)
      : spec_(model.spec), names_(gguf_names(spec_, form)), recipe_(std::move(recipe)) {
    const model::ModelWeights& weights = model.weights;
    add_vector(std::string(model::kRopeDivisorsName), rope_divisors_of(model));
    add(names_.embedding, weights.embedding, weights.head ? Role::Embedding : Role::Head);
    add(names_.embedding_norm, weights.embedding_norm);
    for (; layer_ < spec_.layers; ++layer_) add_layer(weights.layers[layer_]);
    add(names_.final_norm, weights.final_norm);
    if (weights.head) add(names_.head, *weights.head, Role::Head);
  }

  std::vector<PlannedTensor> tensors;

 private:
  void add_layer(const model::LayerWeights& weights) {
    const std::string layer = names_.layer(layer_);
    add(layer + names_.attention_norm, weights.attention_norm);
    add_qkv(layer, weights.qkv);
    add(layer + names_.query_norm, weights.query_norm);
    add(layer + names_.key_norm, weights.key_norm);
    add(layer + names_.attention_output, weights.attention_output);
    add(layer + names_.attention_output_norm, weights.attention_output_norm);
    add(layer + names_.mlp_norm, weights.mlp_norm);
    if (names_.gate_up.empty()) {
      if (weights.gate) add(layer + names_.gate, *weights.gate);
      add(layer + names_.up, weights.up);
    } else {
      add(layer + names_.gate_up, model::stack({*weights.gate, weights.up}));
    }
    add(layer + names_.down, weights.down, Role::Down);
    add(layer + names_.mlp_output_norm, weights.mlp_output_norm);
  }

  void add_qkv(const std::string& layer, const ops::LinearWeights& qkv) {
    std::vector<ops::LinearWeights> parts;
    for (int first = 0; const quant::Weights& segment : qkv.segments) {
      ops::LinearWeights part{{segment}};
      if (!qkv.bias.empty())
        part.bias.assign(qkv.bias.begin() + first, qkv.bias.begin() + first + segment->rows());
      const bool turns = names_.rope_pairs && parts.size() < 2;
      parts.push_back(turns ? model::pick(part, halves_to_pairs(spec_, segment->rows())) : part);
      first += segment->rows();
    }
    if (!names_.qkv.empty()) return add(layer + names_.qkv, model::stack(parts), Role::Value);
    add(layer + names_.query, parts[0]);
    add(layer + names_.key, parts[1]);
    add(layer + names_.value, parts[2], Role::Value);
  }

  void add(const std::string& module, const ops::LinearWeights& linear, Role role = Role::Other) {
    int rows = 0;
    for (const quant::Weights& segment : linear.segments) rows += segment->rows();
    const int columns = linear.segments[0]->columns();
    // llama.cpp gives Q4_0's head more bits too.
    const bool is_q4_0_head = role == Role::Head && recipe_ == "Q4_0";
    const quant::Format* format = model::gguf_format_at(is_q4_0_head ? "Q6_K" : recipe_,
                                                        {role, columns, layer_, spec_.layers});
    tensors.push_back({{module + ".weight", std::string(format->name), {rows, columns}},
                       format,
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
    const auto copy = [values](int /*row*/, int first, std::span<float> out) {
      std::copy_n(&values[first], out.size(), out.begin());
    };
    tensors.push_back({{name, "F32", {std::ssize(values)}},
                       &quant::format_of(FloatType::F32),
                       {quant::computed_rows(1, std::ssize(values), FloatType::F32, copy)}});
  }

  const model::ModelSpec& spec_;
  model::TensorNames names_;
  std::string recipe_;
  int layer_ = 0;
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

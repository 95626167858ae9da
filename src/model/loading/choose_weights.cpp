#include "model/loading/choose_weights.h"

#include <algorithm>

#include "base/error.h"
#include "base/strings.h"
#include "model/config/architecture.h"
#include "model/loading/cache_scales.h"
#include "model/loading/find_weights.h"
#include "model/loading/random_weights.h"
#include "model/loading/recipes.h"

namespace chaski::model {
namespace {

bool names_no_quantization(const std::string& name) {
  return name.empty() || to_lower(name) == "none";
}

/// float16 overflows at 65,504, so a card uses it only when the checkpoint or a flag names it.
FloatType default_card_dtype(const ModelOptions& options, std::optional<FloatType> stored,
                             const ModelSpec& spec) {
  const std::optional declared =
      spec.declares_type ? std::optional(spec.declared_type) : std::nullopt;
  for (const std::optional<FloatType> type :
       {stored, float_type_named(options.kv_cache_dtype), declared}) {
    if (type && type != FloatType::F32) return *type;
  }
  return FloatType::BF16;
}

void set_types(const ModelOptions& options, FloatType usual, Model& model) {
  // Most embedding models are published in float32, and lose next to nothing in 16 bits.
  if (model.spec.pooling && usual == FloatType::F32) usual = FloatType::F16;
  model.dtype = float_type_named(options.dtype).value_or(usual);
  model.cache_type =
      ops::cache_type_of(float_type_named(options.kv_cache_dtype).value_or(model.dtype));
  if (options.kv_cache_dtype == "int8") model.cache_type = ops::CacheType::Int8;
  if (options.kv_cache_dtype.starts_with("fp8")) model.cache_type = ops::CacheType::Fp8;
}

bool names_what_is_stored(const std::string& claimed, const checkpoint::Checkpoint& checkpoint,
                          const TensorFinder& tensors, const Model& model) {
  if (tensors.scheme()) return std::ranges::count(tensors.scheme()->names, claimed) > 0;
  return (claimed == "gguf" && checkpoint.container == claimed) ||
         claimed.starts_with(to_lower(model.weights.typical().shape().format));
}

void quantize(const ModelOptions& options, ops::LinearWeights& linear) {
  for (quant::Weights& segment : linear.segments) {
    if (!segment->is_float())
      fail("{} holds {} weights, not {}; leave out --quantization", options.model,
           segment->shape().format, options.quantization);
    const auto format = load_time_format(options.quantization, segment->columns());
    if (!format) {
      fail(
          "{} holds {} weights, not {}; --quantization can round them to w8a16, w4a16 or fp8 "
          "as they load, and chaski convert writes GPTQ and GGUF",
          options.model, segment->shape().format, options.quantization);
    }
    segment = quant::rounded_rows(segment, std::get<quant::TileFormat>(format->encoding),
                                  std::string(format->name));
  }
}

void quantize_layers(const ModelOptions& options, Model& model) {
  for_each_layer(model.weights, [&](LayerWeights& layer) {
    for (auto& [part, linear] : layer.projections) quantize(options, linear);
    for_each_expert_linear(layer, [&](ops::LinearWeights& linear) { quantize(options, linear); });
  });
}

/// 16-bit weights stay as they are: the other 16-bit type would only lose digits or range.
void narrow_float32(Model& model) {
  const auto narrow = [&](ops::LinearWeights& linear) {
    for (quant::Weights& segment : linear.segments) {
      if (segment->encoding() == quant::Encoding(FloatType::F32))
        segment = quant::converted(segment, model.dtype);
    }
  };
  for_each_dense_linear(model.weights, narrow);
  for_each_layer(model.weights,
                 [&](LayerWeights& layer) { for_each_expert_linear(layer, narrow); });
}

}  // namespace

void check_type_names(const ModelOptions& options) {
  if (!float_type_named(options.dtype) && options.dtype != "auto") {
    fail("--dtype {} is not known; use auto, float32, float16 or bfloat16", options.dtype);
  }
  check_choice("--kv-cache-dtype", options.kv_cache_dtype,
               {"auto", "int8", "fp8", "fp8_e4m3", "float16", "bfloat16", "float32"});
}

void use_stored_weights(const checkpoint::Checkpoint& checkpoint, const ModelOptions& options,
                        Model& model) {
  TensorFinder tensors(checkpoint);
  const TensorNames names = names_in(checkpoint, model.spec);
  model.weights = find_weights(model.spec, names, tensors);
  const auto* stored_type = std::get_if<FloatType>(&model.weights.typical().encoding());
  // The activations of a model that was trained in bfloat16 may overflow float16.
  const FloatType declared_type =
      model.spec.declared_type == FloatType::BF16 ? FloatType::BF16 : FloatType::F16;
  const std::optional stored = stored_type != nullptr ? std::optional(*stored_type) : std::nullopt;
  set_types(options, stored.value_or(declared_type), model);
  if (options.dtype == "auto") model.card_dtype = default_card_dtype(options, stored, model.spec);
  model.weights.cache_scales = find_cache_scales(model.spec, names, model.cache_type, tensors);
  tensors.check_leftovers();

  if (!names_no_quantization(options.quantization) &&
      !names_what_is_stored(to_lower(options.quantization), checkpoint, tensors, model)) {
    quantize_layers(options, model);
  }
  if (model.dtype != FloatType::F32) narrow_float32(model);
}

void use_random_weights(const ModelOptions& options, const std::string& usual_recipe,
                        Model& model) {
  set_types(options, model.spec.declared_type, model);
  if (options.dtype == "auto") model.card_dtype = default_card_dtype(options, {}, model.spec);
  model.spec.declared_type = model.dtype;
  const std::string& recipe = options.quantization.empty() ? usual_recipe : options.quantization;
  model.weights = random_weights(
      model.spec, names_no_quantization(recipe) ? quant::format_of(model.dtype).name : recipe);
}

Model for_card(Model model) {
  if (!model.card_dtype) return model;
  set_types(model.options, *model.card_dtype, model);
  narrow_float32(model);
  return model;
}

}  // namespace chaski::model

#include "model/model.h"

#include <algorithm>

#include <fmt/ranges.h>

#include "base/error.h"
#include "base/log.h"
#include "base/strings.h"
#include "checkpoint/chat.h"
#include "checkpoint/locate.h"
#include "checkpoint/vocabulary.h"
#include "model/architecture.h"
#include "model/built_in_shapes.h"
#include "model/random_weights.h"

namespace chaski::model {
namespace {

using checkpoint::Checkpoint;
using checkpoint::Need;

bool wants_random_weights(const ModelOptions& options) {
  const std::string& format = options.load_format;
  if (format != "auto" && format != "dummy" && format != "safetensors" && format != "gguf") {
    fail("--load-format {} is not known; use auto, safetensors, gguf or dummy", format);
  }
  return format == "dummy";
}

std::optional<FloatType> requested_dtype(const ModelOptions& options) {
  const std::optional<FloatType> type = float_type_named(options.dtype);
  if (!type && options.dtype != "auto") {
    fail("--dtype {} is not known; use auto, float32, float16 or bfloat16", options.dtype);
  }
  return type;
}

std::optional<ModelSpec> shape_for(const ModelOptions& options) {
  if (std::error_code ignored; std::filesystem::exists(options.model, ignored)) return std::nullopt;
  std::optional<ModelSpec> shape = built_in_shape(options.model);
  if (shape && !wants_random_weights(options)) {
    fail("{} is a built-in shape, which has no weights; add --load-format dummy", options.model);
  }
  if (!shape && wants_random_weights(options) && options.model.find('/') == std::string::npos) {
    fail("{} is not a file, a folder or a built-in shape; the shapes are {}", options.model,
         fmt::join(built_in_shape_names(), ", "));
  }
  return shape;
}

Checkpoint open_checkpoint(const ModelOptions& options) {
  const checkpoint::HubOptions hub{options.revision, options.offline};
  const Need need = wants_random_weights(options) ? Need::Config : Need::Weights;
  std::filesystem::path path = checkpoint::locate(options.model, Need::Config, hub);
  Checkpoint checkpoint = checkpoint::open(path, Need::Config);
  const bool is_gguf = checkpoint.convention == checkpoint::Convention::Gguf;

  // What the config rules out is refused before the weights are downloaded.
  architecture_of(checkpoint);
  if (options.load_format == (is_gguf ? "safetensors" : "gguf")) {
    fail("{} is not in the format that --load-format names; leave the flag out", options.model);
  }
  if (const auto scheme = checkpoint.fields().child("quantization_config");
      scheme && need == Need::Weights) {
    fail("{} is quantised with \"{:.40}\", which chaski cannot run; use a float or GGUF copy",
         options.model, scheme->get<std::string>("quant_method", "an unnamed method"));
  }
  // Part of a GGUF model's shape is told only by its list of tensors.
  if (need == Need::Config && !is_gguf) return checkpoint;
  return checkpoint::open(checkpoint::locate(options.model, Need::Weights, hub), Need::Weights);
}

void read_default_sampling(const Checkpoint& checkpoint, Model& model) {
  const Fields config(*checkpoint.generation_config,
                      (checkpoint.path / "generation_config.json").string());
  const auto number = [&](std::string_view key, float usual) {
    return static_cast<float>(config.get<double>(key, usual));
  };
  model.asks_for_sampling = config.get("do_sample", false);
  SamplingParams& sampling = model.default_sampling;
  sampling.temperature = number("temperature", sampling.temperature);
  sampling.top_k = config.get("top_k", sampling.top_k);
  sampling.top_p = number("top_p", sampling.top_p);
  sampling.min_p = number("min_p", sampling.min_p);
  sampling.repetition_penalty = number("repetition_penalty", sampling.repetition_penalty);
}

void use_stored_weights(const Checkpoint& checkpoint, const ModelOptions& options, Model& model) {
  TensorFinder tensors(checkpoint);
  model.weights = architecture_of(checkpoint).find_weights(model.spec, tensors);
  tensors.warn_of_unused();

  const quant::WeightRows::Shape& typical = model.weights.layers[0].up.segments[0]->shape();
  const std::string claimed = to_lower(options.quantization);
  if (!claimed.empty() && claimed != "none" && !(tensors.is_gguf() && claimed == "gguf") &&
      !claimed.starts_with(to_lower(typical.format))) {
    fail("{} holds {} weights, not {}; leave out --quantization", options.model, typical.format,
         options.quantization);
  }
  const auto* stored_type = std::get_if<FloatType>(&typical.encoding);
  model.dtype = requested_dtype(options).value_or(stored_type ? *stored_type : FloatType::F16);
  if (model.dtype == FloatType::F32) return;
  // 16-bit weights stay as they are: the other 16-bit type would only lose digits or range.
  for_each_linear(model.weights, [&](Linear& linear) {
    for (quant::Rows& segment : linear.segments) {
      if (segment->encoding() == quant::Encoding(FloatType::F32)) {
        segment = quant::converted(segment, model.dtype);
      }
    }
  });
}

void use_random_weights(const ModelOptions& options, Model& model) {
  model.dtype = requested_dtype(options).value_or(model.spec.declared_type);
  const bool is_float = options.quantization.empty() || to_lower(options.quantization) == "none";
  model.weights = random_weights(
      model.spec, is_float ? quant::format_of(model.dtype).name : options.quantization);
}

/// Empty for a built-in shape.
std::filesystem::path locate_tokenizer(const ModelOptions& options) {
  const bool own = options.tokenizer.empty() || options.tokenizer == options.model;
  if (own && shape_for(options)) return {};
  return checkpoint::locate(own ? options.model : options.tokenizer, Need::Tokenizer,
                            {own ? options.revision : "", options.offline});
}

text::Tokenizer tokenizer_at(const std::filesystem::path& path) {
  return path.empty() ? text::Tokenizer::of_bytes() : checkpoint::load_tokenizer(path);
}

}  // namespace

const text::Tokenizer& Model::require_tokenizer() const {
  if (!tokenizer) {
    fail("{} has no tokenizer.json or tokenizer.model; name one with --tokenizer", path.string());
  }
  return *tokenizer;
}

text::ChatTemplate Model::chat_template(const std::string& choice) const {
  text::ChatTemplate own =
      checkpoint::find_chat_template(tokenizer_path, require_tokenizer(), spec.architecture);
  if (!choice.empty()) return own.replaced_by(choice);
  if (own.is_built_in)
    log_note("the model has no chat template, so chat uses {}; see --chat-template", own.name);
  return own;
}

Model open_model(const ModelOptions& options) {
  if (options.model.empty()) fail("name a model with -m: a folder, a GGUF file or a hub name");
  requested_dtype(options);
  Model model;
  std::optional<text::Tokenizer> tokenizer;
  if (!options.tokenizer.empty()) {
    model.tokenizer_path = locate_tokenizer(options);
    tokenizer = tokenizer_at(model.tokenizer_path);
  }

  if (const std::optional<ModelSpec> shape = shape_for(options)) {
    model.spec = *shape;
  } else {
    const Checkpoint checkpoint = open_checkpoint(options);
    model.path = checkpoint.path;
    model.spec = architecture_of(checkpoint).read_spec(checkpoint);
    check(model.spec, checkpoint.config_path.string());
    model.end_tokens = checkpoint.end_tokens();
    read_default_sampling(checkpoint, model);
    if (!wants_random_weights(options)) use_stored_weights(checkpoint, options, model);
    if (!tokenizer) {
      model.tokenizer_path = checkpoint.path;
      tokenizer = checkpoint::find_tokenizer(checkpoint);
    }
  }
  if (wants_random_weights(options)) {
    use_random_weights(options, model);
    if (!tokenizer) tokenizer = text::Tokenizer::of_bytes();
  }

  if (tokenizer && tokenizer->eos() &&
      std::ranges::count(model.end_tokens, tokenizer->eos()) == 0) {
    model.end_tokens.push_back(*tokenizer->eos());
  }
  std::erase_if(model.end_tokens, [&](TokenId token) { return token >= model.spec.vocabulary; });
  if (tokenizer) model.tokenizer = std::make_shared<text::Tokenizer>(std::move(*tokenizer));
  return model;
}

text::Tokenizer open_tokenizer(const ModelOptions& options) {
  return tokenizer_at(locate_tokenizer(options));
}

}  // namespace chaski::model

#include "model/model.h"

#include <algorithm>
#include <set>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/log.h"
#include "base/nearest.h"
#include "checkpoint/chat.h"
#include "checkpoint/locate.h"
#include "checkpoint/vocabulary.h"
#include "grammar/compiler.h"
#include "model/config/architecture.h"
#include "model/config/built_in_shapes.h"
#include "model/config/generation_defaults.h"
#include "model/config/overrides.h"
#include "model/loading/cache_scales.h"
#include "model/loading/choose_weights.h"
#include "model/lora/adapter.h"
#include "model/lora/stored_adapter.h"
#include "model/pooling/choose_head.h"

namespace chaski::model {
namespace {

using checkpoint::Checkpoint;
using checkpoint::Need;

bool wants_random_weights(const ModelOptions& options) {
  check_choice("--load-format", options.load_format,
               {"auto", "safetensors", "pt", "gguf", "dummy"});
  return options.load_format == "dummy";
}

std::optional<ModelSpec> shape_for(const ModelOptions& options) {
  if (std::error_code ignored; std::filesystem::exists(options.model, ignored)) return std::nullopt;
  std::optional<ModelSpec> shape = built_in_shape(options.model);
  if (shape && !wants_random_weights(options)) {
    fail("{} is a built-in shape, which has no weights; add --load-format dummy", options.model);
  }
  if (shape && !options.hf_overrides.empty())
    fail("{} is a built-in shape, which has no config; leave out --hf-overrides", options.model);
  if (!shape && wants_random_weights(options) && options.model.find('/') == std::string::npos) {
    fail(
        "{} is not a file, a folder or a built-in shape; the nearest are {}, and chaski inspect "
        "lists all",
        options.model, nearest_names(options.model, built_in_shape_names()));
  }
  return shape;
}

void add_end_tokens(const tokenizer::Tokenizer& tokenizer, Model& model) {
  std::vector candidates = {tokenizer.eos()};
  for (const std::string_view marker : architecture_of(model.spec).end_markers)
    candidates.push_back(tokenizer.find(marker));
  for (const std::optional<TokenId> token : candidates) {
    if (token && std::ranges::count(model.end_tokens, token) == 0)
      model.end_tokens.push_back(*token);
  }
}

/// Empty for a built-in shape.
std::filesystem::path locate_tokenizer(const ModelOptions& options) {
  const bool own = options.tokenizer.empty() || options.tokenizer == options.model;
  if (own && shape_for(options)) return {};
  return checkpoint::locate(own ? options.model : options.tokenizer, Need::Tokenizer,
                            {own ? options.revision : "", options.offline});
}

std::string recipe_of(const Checkpoint& checkpoint) {
  const std::optional<Scheme> scheme = read_scheme(checkpoint);
  return scheme ? scheme->names.back() : "";
}

tokenizer::Tokenizer tokenizer_at(const std::filesystem::path& path) {
  return path.empty() ? tokenizer::Tokenizer::of_bytes() : checkpoint::load_tokenizer(path);
}

MappedFiles files_of(const Checkpoint& checkpoint) {
  std::set<MappedFiles::value_type> files;
  for (const auto& [name, tensor] : checkpoint.tensors) files.insert(tensor.file);
  for (const checkpoint::Tensors& tensors : checkpoint.later_ranks) {
    for (const auto& [name, tensor] : tensors) files.insert(tensor.file);
  }
  return {files.begin(), files.end()};
}

}  // namespace

void Model::require(Task task, std::string_view name) const {
  if (can(task)) return;
  if (name.empty()) name = options.model;
  const Task own = spec.task();
  if (own == Task::Generate) {
    fail(
        "{} writes text, and is no {}; use /v1/chat/completions or chaski chat, or load it with "
        "--task {}",
        name, task == Task::Embed ? "embedding model" : "reranker",
        task == Task::Embed ? "embed" : "score");
  }
  fail("{} is {}{}", name,
       own == Task::Embed
           ? "an embedding model; use /v1/embeddings, chaski embed or LLM.embed"
           : "a reranker; use /v1/rerank, /v1/score, chaski embed --query or LLM.score",
       task == Task::Generate && !spec.is_encoder() ? ", or load it with --task generate" : "");
}

const tokenizer::Tokenizer& Model::require_tokenizer() const {
  if (!tokenizer) {
    fail("{} has no tokenizer.json or tokenizer.model; name one with --tokenizer", path.string());
  }
  return *tokenizer;
}

chat::ChatTemplate Model::chat_template(const std::string& choice, const Adapter* adapter) const {
  chat::ChatTemplate own =
      checkpoint::find_chat_template(tokenizer_path, require_tokenizer(), spec.architecture);
  if (!choice.empty()) return own.replaced_by(choice);
  own = (adapter != nullptr ? adapter->trained_with : trained_with).in_place_of(std::move(own));
  if (own.is_built_in)
    log_note("the model has no chat template, so chat uses {}; see --chat-template", own.name);
  return own;
}

Checkpoint open_checkpoint(const ModelOptions& options) {
  const checkpoint::HubOptions hub{options.revision, options.offline};
  const bool is_dummy = wants_random_weights(options);
  const std::filesystem::path path = checkpoint::locate(options.model, Need::Config, hub);
  Checkpoint checkpoint = checkpoint::open(path, Need::Config);
  apply_overrides(options.hf_overrides, checkpoint);

  // What the config rules out is refused before the weights are downloaded.
  architecture_of(checkpoint);
  if (path != options.model) read_scheme(checkpoint);
  // For the others, part of the shape is told only by the list of tensors.
  if (is_dummy && checkpoint.convention == checkpoint::Convention::HuggingFace) return checkpoint;

  checkpoint = checkpoint::open(
      path == options.model ? path : checkpoint::locate(options.model, Need::Weights, hub),
      Need::Weights);
  apply_overrides(options.hf_overrides, checkpoint);
  if (!is_dummy && options.load_format != "auto" && options.load_format != checkpoint.container) {
    fail("{} is read as {}, not in the format that --load-format names; leave the flag out",
         options.model, checkpoint.container);
  }
  return checkpoint;
}

Model open_model(const ModelOptions& options) {
  if (options.model.empty()) fail("name a model with -m: a folder, a GGUF file or a hub name");
  check_type_names(options);
  check_task_names(options);
  check_choice("--generation-config", options.generation_config, {"auto", "vllm"});
  Model model{options};
  std::optional<tokenizer::Tokenizer> tokenizer;
  if (!options.tokenizer.empty()) {
    model.tokenizer_path = locate_tokenizer(options);
    tokenizer = tokenizer_at(model.tokenizer_path);
  }

  if (const std::optional<ModelSpec> shape = shape_for(options)) {
    model.spec = *shape;
    choose_head({.path = options.model, .config = std::make_shared<const Json>(Json::object())},
                nullptr, model);
    use_random_weights(options, shape->architecture == "gpt_oss" ? "mxfp4" : "", model);
  } else {
    const Checkpoint checkpoint = open_checkpoint(options);
    model.path = checkpoint.path;
    model.spec = read_spec(checkpoint);
    model.end_tokens = checkpoint.end_tokens();
    if (!tokenizer) {
      model.tokenizer_path = checkpoint.path;
      tokenizer = checkpoint::find_tokenizer(checkpoint);
    }
    choose_head(checkpoint, tokenizer ? &*tokenizer : nullptr, model);
    if (options.generation_config == "auto" && !model.spec.pooling)
      read_generation_defaults(checkpoint, model);
    if (wants_random_weights(options)) {
      use_random_weights(options, recipe_of(checkpoint), model);
    } else {
      use_stored_weights(checkpoint, options, model);
      model.files = files_of(checkpoint);
    }
  }
  if (!options.quantization_param_path.empty()) {
    model.weights.cache_scales =
        read_cache_scales(options.quantization_param_path, model.spec, model.cache_type);
  }

  if (!tokenizer && wants_random_weights(options)) tokenizer = tokenizer::Tokenizer::of_bytes();
  if (tokenizer) add_end_tokens(*tokenizer, model);
  std::erase_if(model.end_tokens, [&](TokenId token) { return token >= model.spec.vocabulary; });
  if (!tokenizer) return model;
  model.tokenizer = std::make_shared<tokenizer::Tokenizer>(std::move(*tokenizer));
  model.grammars = std::make_shared<grammar::Compiler>(model.tokenizer, model.spec.vocabulary);
  return model;
}

Model open_adapted_model(const EngineOptions& options) {
  Model model = open_model(options);
  if (options.lora.empty()) return model;
  const TrainedWith trained = open_stored_adapter(options.lora, options.offline).trained_with;
  if (!trained.quantization.empty() && options.quantization.empty() &&
      model.weights.typical().is_float()) {
    log_note("rounding the model to {}, as it was when the adapter was trained",
             trained.quantization);
    ModelOptions rounded = model.options;
    rounded.quantization = trained.quantization;
    model = open_model(rounded);
  }
  model.trained_with = trained;
  for (const TokenId token : trained.end_tokens) {
    if (std::ranges::count(model.end_tokens, token) == 0) model.end_tokens.push_back(token);
  }
  return model;
}

Model open_shape(ModelOptions options) {
  options.load_format = "dummy";
  options.task = "generate";
  if (shape_for(options)) return open_model(options);
  check_type_names(options);
  options.model =
      checkpoint::locate(options.model, Need::Config, {options.revision, options.offline, true});
  options.revision.clear();
  const Checkpoint checkpoint = open_checkpoint(options);
  Model model{options, checkpoint.path, read_spec(checkpoint)};
  choose_head(checkpoint, nullptr, model);
  // A GGUF file mixes formats in a way that only its list of tensors tells.
  if (checkpoint.container == "gguf" && options.quantization.empty()) {
    use_stored_weights(checkpoint, options, model);
  } else {
    use_random_weights(options, recipe_of(checkpoint), model);
  }
  return model;
}

Model without_draft_head(Model model) {
  model.spec.draft_layer.reset();
  model.weights.draft_head.reset();
  return model;
}

tokenizer::Tokenizer open_tokenizer(const ModelOptions& options) {
  return tokenizer_at(locate_tokenizer(options));
}

}  // namespace chaski::model

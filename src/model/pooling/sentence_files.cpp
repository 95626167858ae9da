#include "model/pooling/sentence_files.h"

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "checkpoint/layout.h"
#include "model/config/config_keys.h"
#include "text/json_file.h"

namespace chaski::model {
namespace {

namespace fs = std::filesystem;

/// A JSON object and its fields. A file that is not `required` may be absent.
struct ConfigFile {
  explicit ConfigFile(const fs::path& path, bool required = true)
      : json(required || fs::exists(path) ? text::read_json_file(path) : Json::object()),
        fields(json, path) {}
  ConfigFile(const ConfigFile&) = delete;
  ConfigFile& operator=(const ConfigFile&) = delete;

  const Json json;
  const Fields fields;
};

std::string last_name(const std::string& dotted) {
  return dotted.substr(dotted.rfind('.') + 1);
}

void read_pooling(const Fields& config, SentenceFiles& files) {
  using enum PoolingSpec::Mode;
  // Older files have a switch for each mode.
  constexpr std::string_view kSwitch = "pooling_mode_";
  std::vector modes = config.get<std::vector<std::string>>("pooling_mode", {});
  for (const std::string& key : modes.empty() ? config.keys() : std::vector<std::string>()) {
    if (key.starts_with(kSwitch) && config.is_set(key)) modes.push_back(key.substr(kSwitch.size()));
  }
  const std::string mode = modes.empty() ? "mean" : fmt::format("{}", fmt::join(modes, " and "));
  if (mode == "mean" || mode == "mean_tokens") files.mode = Mean;
  if (mode == "cls" || mode == "cls_token") files.mode = First;
  if (mode == "lasttoken") files.mode = Last;
  if (!files.mode) {
    fail("{}: pooling by {:.100} is not supported; chaski has mean, cls and lasttoken",
         config.source(), mode);
  }
  files.text.pools_prompt = config.get("include_prompt", true);
}

void read_dense(const Fields& config, const std::string& folder, int hidden, SentenceFiles& files) {
  refuse_if_set(config, {"use_residual"});
  const int inputs = files.dense.empty() ? hidden : files.dense.back().outputs;
  if (read_size(config, "in_features") != inputs)
    fail("{}: \"in_features\" should be {}, the size of what comes before", config.source(),
         inputs);
  files.dense.push_back(
      {.inputs = inputs,
       .outputs = read_size(config, "out_features"),
       .bias = config.get("bias", true),
       .activation = activation_named(config.get<std::string>("activation_function", "Tanh"),
                                      config.source()),
       .source = DenseSpec::Source::Folder,
       .folder = folder,
       .normalizes_input = std::exchange(files.normalizes, false)});
}

void read_module(const fs::path& folder, const Fields& module, int hidden, SentenceFiles& files) {
  const auto type = module.require<std::string>("type");
  const auto path = module.get<std::string>("path", "");
  const std::string kind = type.starts_with("sentence_transformers.") ? last_name(type) : "";
  if ((kind == "Transformer" && path.empty()) || kind == "Dropout") return;
  if (!checkpoint::stays_inside(path))
    fail("{}: the module {:.100} should be in a folder inside the model's", module.source(), type);
  const fs::path config = folder / path / checkpoint::kConfigName;
  if (kind == "Pooling" && !files.mode) {
    read_pooling(ConfigFile(config).fields, files);
  } else if (kind == "Dense" && files.mode) {
    read_dense(ConfigFile(config).fields, path, hidden, files);
  } else if (kind == "Normalize" && files.mode) {
    files.normalizes = true;
  } else if (kind == "LogitScore") {
    const ConfigFile labels(config);
    files.label_tokens = {labels.fields.require<int>("true_token_id")};
    if (const auto no = labels.fields.find<int>("false_token_id"))
      files.label_tokens.push_back(*no);
  } else {
    fail(
        "{}: the module {:.100} is not supported in its place; chaski runs Transformer, Pooling, "
        "Dense, Normalize and LogitScore",
        module.source(), type);
  }
}

void read_prompts(const Fields& config, PoolingTextFormat& text) {
  if (const std::optional<Fields> prompts = config.child("prompts")) {
    for (const std::string& name : prompts->keys())
      text.prompts[name] = prompts->get<std::string>(name, "");
  }
  const auto usual = config.find<std::string>("default_prompt_name");
  if (!usual) return;
  if (!text.prompts.contains(*usual)) refuse_key(config, "default_prompt_name");
  text.default_prompt = text.prompts.at(*usual);
}

void read_transformer(const Fields& config, SentenceFiles& files) {
  refuse_if_set(config, {"document_length query_expansion query_length"});
  if (config.has("max_seq_length")) files.max_length = read_size(config, "max_seq_length");
  files.text.lowercases = config.get("do_lower_case", false);
  const std::optional<Fields> modalities = config.child("modality_config");
  if (const auto messages = modalities ? modalities->child("message") : std::nullopt) {
    if (messages->get<std::string>("format", "flat") != "flat") refuse_key(*messages, "format");
    files.text.uses_chat_template = true;
  }
  const std::optional<Fields> processing = config.child("processing_kwargs");
  if (!processing) return;
  refuse_unknown_keys(*processing, {"chat_template"});
  if (const std::optional<Fields> chat = processing->child("chat_template")) {
    refuse_unknown_keys(*chat, {"add_generation_prompt"});
    files.text.adds_generation_prompt = chat->get("add_generation_prompt", false);
  }
}

}  // namespace

std::optional<ops::Activation> activation_named(const std::string& name,
                                                const std::string& source) {
  using enum ops::Activation;
  static const std::map<std::string, std::optional<ops::Activation>> known = {
      {"Identity", std::nullopt},
      {"Tanh", Tanh},
      {"Sigmoid", Sigmoid},
      {"GELU", Gelu},
      {"SiLU", Silu}};
  const auto found = known.find(last_name(name));
  if (found == known.end()) fail("{}: the activation {:.100} is not supported", source, name);
  return found->second;
}

SentenceFiles read_sentence_files(const fs::path& folder, int hidden) {
  SentenceFiles files;
  const fs::path path = folder / checkpoint::kModulesName;
  if (!fs::exists(path)) return files;
  const Json modules = text::read_json_file(path);
  if (!modules.is_array()) fail("{} should be a list of modules", path.string());
  for (const Json& module : modules) read_module(folder, Fields(module, path), hidden, files);

  const ConfigFile config(folder / checkpoint::kSentenceConfigName, false);
  files.is_cross_encoder = config.fields.get<std::string>("model_type", "") == "CrossEncoder";
  files.score_activation = config.fields.find<std::string>("activation_fn");
  read_prompts(config.fields, files.text);
  read_transformer(ConfigFile(folder / checkpoint::kSentenceBertConfigName, false).fields, files);
  return files;
}

}  // namespace chaski::model

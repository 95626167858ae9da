#include "model/config/generation_defaults.h"

#include <algorithm>
#include <vector>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "checkpoint/layout.h"
#include "model/config/config_keys.h"

namespace chaski::model {
namespace {

// transformers' other keys say how long a reply may be, how many there are, or how it runs.
constexpr KeyList kUnfollowedSettings{
    "begin_suppress_tokens constraints dola_layers encoder_no_repeat_ngram_size "
    "exponential_decay_length_penalty force_words_ids min_new_tokens no_repeat_ngram_size "
    "penalty_alpha sequence_bias token_healing watermarking_config"};
constexpr KeyList kUnfollowedSamplingKeys{"epsilon_cutoff eta_cutoff top_h"};

// mirostat and XTC are off unless their own keys are set, so their parameters are harmless.
constexpr KeyList kGgufKeys{
    "min_p mirostat_eta mirostat_tau penalty_last_n penalty_repeat temp top_k top_p xtc_threshold"};
constexpr std::string_view kGgufPrefix = "general.sampling.";
constexpr std::string_view kOwnGgufKey = "chaski.generation_config";

[[noreturn]] void refuse(const Fields& config, std::string_view key) {
  fail(
      "{}: chaski cannot follow the default \"{:.60}\"; add --generation-config vllm to run "
      "without the checkpoint's sampling defaults",
      config.source(), key);
}

void check_followed(const Fields& config, bool samples) {
  for (const std::string& key : config.keys()) {
    if (config.is_set(key) &&
        (kUnfollowedSettings.contains(key) || (samples && kUnfollowedSamplingKeys.contains(key))))
      refuse(config, key);
  }
  for (const char* key : {"num_beams", "encoder_repetition_penalty", "guidance_scale"}) {
    if (config.get(key, 1.0) != 1) refuse(config, key);
  }
  if (samples && config.get("typical_p", 1.0) < 1) refuse(config, "typical_p");
  // min_length counts the prompt, which has at least one token.
  if (config.get("min_length", 0) > 1) refuse(config, "min_length");
  if (config.has("forced_bos_token_id")) refuse(config, "forced_bos_token_id");
}

void read_float(const Fields& config, std::string_view key, float& target) {
  target = static_cast<float>(config.get<double>(key, target));
}

void ban(std::vector<TokenId> tokens, Model& model) {
  const auto is_token = [&](TokenId id) { return id >= 0 && id < model.spec.vocabulary; };
  if (!tokens.empty() && std::ranges::all_of(tokens, is_token))
    model.default_sampling.bad_sequences.push_back(std::move(tokens));
}

void ban_each(const Fields& config, std::string_view key, Model& model) {
  for (const int token : config.get<std::vector<int>>(key, {})) ban({token}, model);
}

void read_banned_tokens(const Json& json, const Fields& config, Model& model) {
  ban_each(config, "suppress_tokens", model);
  for (const Json& word : json.value("bad_words_ids", Json())) {
    const Json holder = {{"bad_words_ids", word}};
    auto tokens = Fields(holder, config.source()).get<std::vector<int>>("bad_words_ids", {});
    // transformers lets an end token through, even if it is listed here.
    if (tokens.size() != 1 || std::ranges::count(model.end_tokens, tokens[0]) == 0)
      ban(std::move(tokens), model);
  }
}

void read_generation_config(const Json& json, const std::string& source, Model& model) {
  const Fields config(json, source);
  model.asks_for_sampling = config.get("do_sample", model.asks_for_sampling);
  check_followed(config, model.asks_for_sampling);
  SamplingParams& sampling = model.default_sampling;
  read_float(config, "temperature", sampling.temperature);
  sampling.top_k = config.get("top_k", sampling.top_k);
  read_float(config, "top_p", sampling.top_p);
  read_float(config, "min_p", sampling.min_p);
  read_float(config, "repetition_penalty", sampling.repetition_penalty);
  sampling.stop = config.get<std::vector<std::string>>("stop_strings", {});
  std::erase(sampling.stop, "");
  read_banned_tokens(json, config, model);
}

void read_gguf_defaults(const Fields& metadata, Model& model) {
  const auto key = [](std::string_view name) { return fmt::format("{}{}", kGgufPrefix, name); };
  for (const std::string& name : metadata.keys()) {
    if (name.starts_with(kGgufPrefix) && metadata.is_set(name) &&
        !kGgufKeys.contains(name.substr(kGgufPrefix.size())))
      refuse(metadata, name);
  }
  SamplingParams& sampling = model.default_sampling;
  read_float(metadata, key("temp"), sampling.temperature);
  read_float(metadata, key("top_p"), sampling.top_p);
  read_float(metadata, key("min_p"), sampling.min_p);
  // llama.cpp takes values past these limits to mean greedy, or no cutoff.
  sampling.temperature = std::max(sampling.temperature, 0.0F);
  sampling.top_p = std::min(sampling.top_p, 1.0F);
  sampling.min_p = std::max(sampling.min_p, 0.0F);
  const auto top_k = metadata.get<std::int64_t>(key("top_k"), 0);
  sampling.top_k = static_cast<int>(std::clamp<std::int64_t>(top_k, 0, model.spec.vocabulary));
  for (const char* name : {"temp", "top_k", "top_p", "min_p"})
    model.asks_for_sampling |= metadata.has(key(name));

  // chaski's penalty covers the whole sequence, which llama.cpp writes as -1.
  const int span = metadata.get(key("penalty_last_n"), -1);
  if (span != 0) read_float(metadata, key("penalty_repeat"), sampling.repetition_penalty);
  if (sampling.repetition_penalty != 1 && span > 0 && span < model.spec.default_context())
    refuse(metadata, key("penalty_last_n"));

  ban_each(metadata, "tokenizer.ggml.suppress_tokens", model);
  if (const auto text = metadata.find<std::string>(kOwnGgufKey)) {
    const std::string source = fmt::format("{}: {}", metadata.source(), kOwnGgufKey);
    read_generation_config(parse_json(*text, source), source, model);
  }
}

}  // namespace

void read_generation_defaults(const checkpoint::Checkpoint& checkpoint, Model& model) {
  if (checkpoint.convention == checkpoint::Convention::Gguf) {
    read_gguf_defaults(checkpoint.fields(), model);
  } else if (checkpoint.generation_config->empty()) {
    // Checkpoints from before generation_config.json keep its keys in config.json.
    read_generation_config(*checkpoint.config, checkpoint.config_path, model);
  } else {
    read_generation_config(*checkpoint.generation_config,
                           checkpoint.path / checkpoint::kGenerationConfigName, model);
  }
}

std::string generation_config_of(const Model& model) {
  const SamplingParams& sampling = model.default_sampling;
  const bool is_shaped =
      sampling.temperature != 1 || sampling.top_k > 0 || sampling.top_p != 1 || sampling.min_p != 0;
  Json config = Json::object();
  if (is_shaped != model.asks_for_sampling) config["do_sample"] = model.asks_for_sampling;
  if (!sampling.stop.empty()) config["stop_strings"] = sampling.stop;
  for (const std::vector<TokenId>& tokens : sampling.bad_sequences) {
    if (tokens.size() == 1) {
      config["suppress_tokens"].push_back(tokens[0]);
    } else {
      config["bad_words_ids"].push_back(tokens);
    }
  }
  return config.empty() ? "" : config.dump();
}

}  // namespace chaski::model

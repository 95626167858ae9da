#include "server/openai/request_fields.h"

#include <charconv>

#include "base/error.h"
#include "engine/unset_values.h"
#include "server/openai/structured_fields.h"

namespace chaski::server::openai {
namespace {

void refuse_missing_features(Body& body) {
  for (const char* key :
       {"prompt_embeds", "lora_request", "audio", "image", "moderation", "web_search_options"})
    body.allow_only(key);
  for (const char* key : {"guided_grammar", "structural_tag", "grammar"}) body.allow_only(key, "");
  for (const char* key : {"logits_processors", "functions"}) body.allow_only(key, Json::array());
  body.allow_only("function_call", "none");
  body.allow_only("modalities", Json::array({"text"}));
  // Other engines' ways to choose tokens, each with the value that turns it off.
  for (const char* key :
       {"mirostat", "dry_multiplier", "xtc_probability", "dynatemp_range", "no_repeat_ngram_size"})
    body.allow_only(key, 0);
  body.allow_only("typical_p", 1);
  body.allow_only("truncation_side", "left");
  // These say who is asking, are hints for speed or billing, or concern slow Python tokenizers.
  body.accept({"user", "metadata", "safety_identifier", "store", "prediction", "service_tier",
               "prompt_cache_key", "prompt_cache_retention", "spaces_between_special_tokens"});
}

void read_beam_search(Body& body, SamplingParams& sampling) {
  const int best_of = body.get("best_of", 1);
  sampling.length_penalty = static_cast<float>(body.get("length_penalty", 1.0));
  if (body.raw("early_stopping") == "never") {
    sampling.early_stopping = EarlyStopping::WhenUnableToGain;
  } else if (body.get("early_stopping", false)) {
    sampling.early_stopping = EarlyStopping::AtOnce;
  }
  if (body.get("use_beam_search", false)) {
    sampling.beam_width = best_of != 1 ? best_of : sampling.n;
    sampling.temperature = 0;
    return;
  }
  const char* idle = best_of != 1 && best_of != sampling.n                        ? "best_of"
                     : sampling.length_penalty != 1                               ? "length_penalty"
                     : sampling.early_stopping != SamplingParams().early_stopping ? "early_stopping"
                                                                                  : nullptr;
  if (idle != nullptr) fail_field(idle, "needs \"use_beam_search\": true");
}

std::map<TokenId, float> read_logit_bias(Body& body) {
  std::map<TokenId, float> biases;
  if (body.raw("logit_bias") == Json::array()) return biases;  // llama.cpp's is a list
  const std::optional<Fields> given = body.child("logit_bias");
  for (const std::string& key : given ? given->keys() : std::vector<std::string>()) {
    TokenId token = 0;
    const auto [end, error] = std::from_chars(key.data(), key.data() + key.size(), token);
    if (error != std::errc() || *end != '\0')
      fail_field("logit_bias", "keys should be token ids, not \"{:.40}\"", key);
    const double bias = given->get(key, 0.0);
    if (std::abs(bias) > 100)
      fail_field("logit_bias", "values should be between -100 and 100, not {}", bias);
    biases[token] = static_cast<float>(bias);
  }
  return biases;
}

}  // namespace

Request read_request(const ServedModel& model, Body& body) {
  Request request{.sampling = model.engine.default_sampling(),
                  .priority = body.get("priority", 0),
                  .cache_salt = body.get<std::string>("cache_salt", ""),
                  .adapter = body.adapter()};
  SamplingParams& sampling = request.sampling;
  const auto read = [&]<typename T>(const char* key, T& target) {
    using Sent = std::conditional_t<std::is_same_v<T, float>, double, T>;
    target = static_cast<T>(body.get<Sent>(key, target));
  };
  read("n", sampling.n);
  read("min_tokens", sampling.min_tokens);
  read("temperature", sampling.temperature);
  read("top_k", sampling.top_k);
  read("top_p", sampling.top_p);
  read("min_p", sampling.min_p);
  read("repeat_penalty", sampling.repetition_penalty);
  read("repetition_penalty", sampling.repetition_penalty);
  read("presence_penalty", sampling.presence_penalty);
  read("frequency_penalty", sampling.frequency_penalty);
  read("stop_token_ids", sampling.stop_token_ids);
  read("allowed_token_ids", sampling.allowed_token_ids);
  read("ignore_eos", sampling.ignore_eos);
  read("include_stop_str_in_output", sampling.include_stop_str_in_output);
  read("skip_special_tokens", sampling.skip_special_tokens);
  if (body.raw("allowed_token_ids") == Json::array()) fail_field("allowed_token_ids", "is empty");
  for (const auto& [key, words] :
       {std::pair("stop", &sampling.stop), {"bad_words", &sampling.bad_words}}) {
    // The checkpoint's own stay.
    for (std::string& word : body.get<std::vector<std::string>>(key, {})) {
      if (!word.empty()) words->push_back(std::move(word));
    }
  }
  sampling.seed = engine::seed_if_set(body.find<std::int64_t>("seed"));
  sampling.logit_bias = read_logit_bias(body);
  sampling.prompt_logprobs = read_score_count(model, body, "prompt_logprobs");
  sampling.structured_output = read_structured_output(body);
  read_beam_search(body, sampling);
  refuse_missing_features(body);
  return request;
}

std::optional<int> read_max_tokens(Body& body, const std::string& key) {
  const std::optional<int> count = engine::max_tokens_if_set(body.find<int>(key));
  if (count.value_or(1) < 1) fail_field(key, "should be at least 1, not {}", *count);
  return count;
}

std::optional<int> read_score_count(const ServedModel& model, Body& body, const std::string& key) {
  if (key == "logprobs" && body.raw(key) == false) return std::nullopt;  // as in chat
  const std::optional<int> count = body.find<int>(key);
  if (count && (*count < 0 || *count > model.options.max_logprobs)) {
    fail_field(key, "should be between 0 and {} (--max-logprobs), not {}",
               model.options.max_logprobs, *count);
  }
  return count;
}

std::optional<int> read_kept_tokens(const ServedModel& model, Body& body,
                                    std::optional<int> max_tokens) {
  std::optional<int> kept = body.find<int>("truncate_prompt_tokens");
  if (kept == -1) kept = model.engine.info().max_model_len - std::max(1, max_tokens.value_or(1));
  if (kept && *kept < 1)
    fail_field("truncate_prompt_tokens", "should leave at least one token, not {}", *kept);
  return kept;
}

void keep_last_tokens(std::vector<TokenId>& tokens, std::optional<int> kept) {
  if (kept && *kept < std::ssize(tokens))
    tokens = std::vector<TokenId>(tokens.end() - *kept, tokens.end());
}

std::vector<TokenId> read_prompt(const ServedModel& model, Body& body, const std::string& field,
                                 const Json& prompt, bool usually_adds_special) {
  const bool add_special = body.get("add_special_tokens", usually_adds_special);
  const std::optional<int> kept = read_kept_tokens(model, body, body.find<int>("max_tokens"));
  std::vector<TokenId> tokens;
  if (prompt.is_string()) {
    const auto& text = prompt.get_ref<const std::string&>();
    tokens = kept ? model.encode(text, add_special) : model.encode_prompt(field, text, add_special);
  } else {
    const Json named = {{field, prompt}};
    tokens = Fields::of_request(named).require<std::vector<int>>(field);
  }
  keep_last_tokens(tokens, kept);
  return tokens;
}

}  // namespace chaski::server::openai

#include "model/config/wrappers.h"

#include <array>

#include <nlohmann/json.hpp>

#include "base/error.h"

namespace chaski::model {
namespace {

struct Wrapping {
  std::string_view wrapper, text_type;
  std::string_view text_class;  ///< in transformers
};

// A wrapper's first row serves if its `text_config` names no type.
constexpr auto kWrappings = std::to_array<Wrapping>({
    {"gemma3", "gemma3_text", "Gemma3ForCausalLM"},
    {"gemma4", "gemma4_text", "Gemma4ForCausalLM"},
    {"gemma4_unified", "gemma4_unified_text", "Gemma4UnifiedForCausalLM"},
    {"mistral3", "mistral", "MistralForCausalLM"},
    {"mistral3", "ministral3", "Ministral3ForCausalLM"},
    {"qwen3_5", "qwen3_5_text", "Qwen3_5ForCausalLM"},
    {"qwen3_5_moe", "qwen3_5_moe_text", "Qwen3_5MoeForCausalLM"},
    {"qwen4", "qwen4_text", "Qwen4ForCausalLM"},
    {"qwen4_exp", "qwen4_exp_text", "Qwen4ExpForCausalLM"},
    {"qwen4_moe", "qwen4_moe_text", "Qwen4MoeForCausalLM"},
});

const Wrapping* wrapping_of(const checkpoint::Checkpoint& checkpoint) {
  const Fields config = checkpoint.fields();
  if (checkpoint.convention != checkpoint::Convention::HuggingFace || !config.has("text_config"))
    return nullptr;
  const auto wrapper = config.get<std::string>("model_type", "");
  const auto text_type = checkpoint.text_fields().get<std::string>("model_type", "");
  bool is_known = false;
  for (const Wrapping& wrapping : kWrappings) {
    if (wrapping.wrapper != wrapper) continue;
    if (text_type.empty() || text_type == wrapping.text_type) return &wrapping;
    is_known = true;
  }
  if (is_known)
    fail("{}: a {} around \"{:.60}\" is not supported", config.source(), wrapper, text_type);
  return nullptr;
}

}  // namespace

std::optional<std::string> wrapped_type_of(const checkpoint::Checkpoint& checkpoint) {
  const Wrapping* wrapping = wrapping_of(checkpoint);
  return wrapping != nullptr ? std::optional<std::string>(wrapping->text_type) : std::nullopt;
}

Json text_config_of(const checkpoint::Checkpoint& checkpoint) {
  const Json& outer = *checkpoint.config;
  const Wrapping* wrapping = wrapping_of(checkpoint);
  if (wrapping == nullptr) return outer;
  Json text = outer.at("text_config");
  text["model_type"] = wrapping->text_type;
  text["architectures"] = {wrapping->text_class};
  // transformers' wrappers tie the head unless a config says otherwise.
  if (!text.contains("tie_word_embeddings") && !checkpoint.tensors.empty())
    text["tie_word_embeddings"] = true;
  // Qwen4 hashes n-grams with the text model's own end token.
  const bool keeps_end_token = checkpoint.text_fields().is_set("ple_layer_ids");
  for (const char* key : {"tie_word_embeddings", "dtype", "torch_dtype", "bos_token_id",
                          "eos_token_id", "pad_token_id"}) {
    if (keeps_end_token && std::string_view(key) == "eos_token_id") continue;
    if (checkpoint.fields().has(key)) text[key] = outer.at(key);
  }
  return text;
}

}  // namespace chaski::model

#include "text/splittings.h"

#include <algorithm>

namespace chaski::text {
namespace {

constexpr std::string_view kLlama3Pattern =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3})"
    R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kQwen2Pattern =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N})"
    R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kThreeDigits = "[0-9][0-9][0-9]";

}  // namespace

PreTokenizer NamedSplitting::pre_tokenizer() const {
  PreTokenizer result;
  for (const std::string_view pattern : patterns)
    result.steps.emplace_back(Split{Pattern::regex(pattern)});
  result.steps.emplace_back(ToByteLevel{});
  return result;
}

const std::vector<NamedSplitting>& named_splittings() {
  static const std::vector<NamedSplitting> known = {
      {{"llama-bpe", "llama3", "llama-v3", "falcon3"}, {kLlama3Pattern}, true},
      {{"glm4", "chatglm-bpe", "dbrx", "smaug-bpe"}, {kLlama3Pattern}},
      {{"qwen2", "deepseek-r1-qwen", "stablelm2"}, {kQwen2Pattern}},
      {{"gpt-2", "phi-2", "mpt", "olmo"}, {kGpt2Pattern}},
      {{"starcoder", "refact", "command-r", "smollm"}, {R"(\p{N})", kGpt2Pattern}},
      {{"falcon"}, {R"([\p{P}\$\+<=>\^~\|`]+)", kGpt2Pattern, "[0-9]+", kThreeDigits}},
      {{"bloom"}, {R"( ?[^(\s|.,!?…。，、।۔،)]+)"}},
      {{"default"}, {R"([\p{P}\$\+<=>\^~\|]+)", kGpt2Pattern, R"(\p{N}+)", kThreeDigits}},
  };
  return known;
}

const NamedSplitting* find_splitting(std::string_view name) {
  for (const NamedSplitting& splitting : named_splittings()) {
    if (std::ranges::count(splitting.names, name) > 0) return &splitting;
  }
  return nullptr;
}

}  // namespace chaski::text

#include <algorithm>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/log.h"
#include "text/readers.h"

namespace chaski::text {
namespace {

constexpr std::string_view kLlama3Pattern =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3})"
    R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kQwen2Pattern =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N})"
    R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kThreeDigits = "[0-9][0-9][0-9]";

/// GGUF gives a pre-tokenizer's name, and not what it does.
struct NamedSplitting {
  std::vector<std::string_view> names;
  std::vector<std::string_view> patterns;
  bool like_llama3 = false;  ///< adds BOS, and takes a word whole if it is a token
};

const NamedSplitting& splitting_of(const Fields& metadata) {
  static const std::vector<NamedSplitting> known = {
      {{"llama-bpe", "llama3", "llama-v3", "falcon3"}, {kLlama3Pattern}, true},
      {{"glm4", "chatglm-bpe", "dbrx", "smaug-bpe"}, {kLlama3Pattern}},
      {{"qwen2", "deepseek-r1-qwen", "stablelm2"}, {kQwen2Pattern}},
      {{"gpt-2", "phi-2", "mpt", "olmo"}, {kGpt2Pattern}},
      {{"starcoder", "refact", "command-r", "smollm"}, {R"(\p{N})", kGpt2Pattern}},
      {{"falcon"}, {R"([\p{P}\$\+<=>\^~\|`]+)", kGpt2Pattern, kThreeDigits}},
      {{"bloom"}, {R"( ?[^(\s|.,!?…。，、।۔،)]+)"}},
      {{"default"}, {R"([\p{P}\$\+<=>\^~\|]+)", kGpt2Pattern, R"(\p{N}+)", kThreeDigits}},
  };
  const std::string name = metadata.get<std::string>("tokenizer.ggml.pre", "default");
  if (!metadata.has("tokenizer.ggml.pre")) {
    log_warning("{} does not name its pre-tokenizer, so its ids may differ from the original's",
                metadata.source());
  }
  for (const NamedSplitting& splitting : known) {
    if (std::ranges::count(splitting.names, name) > 0) return splitting;
  }
  fail("{}: the pre-tokenizer \"{:.60}\" is not known; give the original model with --tokenizer",
       metadata.source(), name);
}

void read_tokens(const Json& metadata, const Fields& fields, Tokenizer::Definition& definition) {
  auto spellings = fields.require<std::vector<std::string>>("tokenizer.ggml.tokens");
  const auto kinds = fields.get<std::vector<int>>("tokenizer.ggml.token_type", {});
  const Json scores = metadata.value("tokenizer.ggml.scores", Json::array());
  if ((!kinds.empty() && kinds.size() != spellings.size()) || !scores.is_array() ||
      (!scores.empty() && (scores.size() != spellings.size() || !scores[0].is_number()))) {
    fail("{} is damaged: it does not have one type and one score for each token", fields.source());
  }
  for (std::size_t i = 0; i < spellings.size(); ++i) {
    add_piece(std::move(spellings[i]), scores.empty() ? 0 : scores[i].get<float>(),
              kinds.empty() ? PieceKind::Normal : static_cast<PieceKind>(kinds[i]), definition);
  }
}

/// Returns whether BOS is added when the file does not say.
bool use_byte_level_bpe(const Fields& fields, Tokenizer::Definition& definition) {
  const NamedSplitting& splitting = splitting_of(fields);
  for (const std::string_view pattern : splitting.patterns) {
    definition.pre_tokenizer.steps.emplace_back(Split{Pattern::regex(pattern)});
  }
  definition.pre_tokenizer.steps.emplace_back(ToByteLevel{});
  const auto merges = fields.require<std::vector<std::string>>("tokenizer.ggml.merges");
  definition.bpe = {.merges = MergeTable(merges.size()), .ignore_merges = splitting.like_llama3};
  for (const std::string& merge : merges) definition.bpe.merges->add(merge, definition.vocabulary);
  definition.decoder.byte_level = true;
  return splitting.like_llama3;
}

}  // namespace

bool has_gguf_vocabulary(const Fields& metadata) {
  return metadata.has("tokenizer.ggml.tokens");
}

Tokenizer::Definition read_gguf_vocabulary(const Json& metadata, const std::string& source) {
  const Fields fields(metadata, source);
  Tokenizer::Definition definition(source);
  read_tokens(metadata, fields, definition);

  const auto model = fields.require<std::string>("tokenizer.ggml.model");
  const bool sentencepiece = model == "llama";
  bool adds_bos = true;
  if (sentencepiece) {
    use_space_markers(fields.get("tokenizer.ggml.add_space_prefix", true), true, definition);
    definition.bpe.byte_fallback = true;
  } else if (model == "gpt2") {
    adds_bos = use_byte_level_bpe(fields, definition);
  } else {
    fail("{}: the tokenizer model \"{:.60}\" is not supported", source, model);
  }

  const auto token_at = [&](std::string_view key, std::int64_t usual) -> std::optional<TokenId> {
    const auto id = fields.get<std::int64_t>(key, sentencepiece ? usual : -1);
    if (id < 0 || id >= definition.vocabulary.size()) return std::nullopt;
    return static_cast<TokenId>(id);
  };
  definition.bos = token_at("tokenizer.ggml.bos_token_id", 1);
  definition.eos = token_at("tokenizer.ggml.eos_token_id", 2);
  if (definition.bos && fields.get("tokenizer.ggml.add_bos_token", adds_bos)) {
    definition.prefix = {*definition.bos};
  }
  if (definition.eos && fields.get("tokenizer.ggml.add_eos_token", false)) {
    definition.suffix = {*definition.eos};
  }
  return definition;
}

}  // namespace chaski::text

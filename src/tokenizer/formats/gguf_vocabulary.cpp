#include <nlohmann/json.hpp>

#include "base/error.h"
#include "tokenizer/formats/gguf_markers.h"
#include "tokenizer/formats/gguf_overrides.h"
#include "tokenizer/formats/readers.h"
#include "tokenizer/formats/splittings.h"

// llama.cpp's other keys change no id of these tokenizer models: the ids of the unknown, mask,
// separator and class tokens, `add_sep_token`, `token_type_count`, `remove_extra_whitespaces`,
// `precompiled_charsmap` and `normalizer.*`.
namespace chaski::tokenizer {
namespace {

const NamedSplitting& splitting_of(const Fields& metadata, const Vocabulary& vocabulary) {
  const auto name = metadata.get<std::string>("tokenizer.ggml.pre", "");
  if (name.empty()) {
    if (const NamedSplitting* splitting = splitting_of_published(vocabulary)) return *splitting;
    fail(
        "{} does not name its pre-tokenizer (tokenizer.ggml.pre), and its vocabulary does not "
        "tell it; give the original model with --tokenizer",
        metadata.source());
  }
  if (const NamedSplitting* splitting = find_splitting(name)) return *splitting;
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
  const bool byte_level = fields.get<std::string>("tokenizer.ggml.model", "") == "gpt2";
  for (std::size_t i = 0; i < spellings.size(); ++i) {
    const PieceKind kind = corrected_kind(
        spellings[i], kinds.empty() ? PieceKind::Normal : static_cast<PieceKind>(kinds[i]),
        byte_level);
    add_piece(std::move(spellings[i]), scores.empty() ? 0 : scores[i].get<float>(), kind,
              definition);
  }
}

void use_listed_merges(const Fields& fields, Tokenizer::Definition& definition) {
  const auto merges = fields.require<std::vector<std::string>>("tokenizer.ggml.merges");
  definition.bpe = {.merges = MergeTable(merges.size())};
  for (const std::string& merge : merges) definition.bpe.merges->add(merge, definition.vocabulary);
}

/// Returns whether BOS is added when the file does not say.
bool use_byte_level_bpe(const Fields& fields, Tokenizer::Definition& definition) {
  const NamedSplitting& splitting = splitting_of(fields, definition.vocabulary);
  definition.pre_tokenizer = splitting.pre_tokenizer();
  use_listed_merges(fields, definition);
  definition.bpe.ignore_merges = splitting.ignore_merges;
  definition.decoder.byte_level = true;
  return splitting.adds_bos;
}

/// GGUF has no place for the `rstrip` of Phi-3's added tokens. llama.cpp restores it likewise.
void strip_after_phi3_markers(Tokenizer::Definition& definition) {
  for (auto& [id, token] : definition.added) {
    token.rstrip =
        token.content != "<unk>" && token.content != "<s>" && token.content != "<|endoftext|>";
  }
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
  } else if (model == "gemma4") {
    use_listed_merges(fields, definition);
    use_space_markers(false, true, definition);
    definition.bpe.byte_fallback = true;
  } else if (model == "gpt2") {
    adds_bos = use_byte_level_bpe(fields, definition);
  } else {
    fail(
        "{}: the tokenizer model \"{:.60}\" is not supported; give the original model with "
        "--tokenizer",
        source, model);
  }

  const auto token_at = [&](std::string_view key, TokenId usual) -> std::optional<TokenId> {
    const auto id = fields.get<std::int64_t>(key, -1);
    if (id >= 0 && id < definition.vocabulary.size()) return static_cast<TokenId>(id);
    return sentencepiece && definition.vocabulary.contains(usual) ? std::optional(usual)
                                                                  : std::nullopt;
  };
  definition.bos = token_at("tokenizer.ggml.bos_token_id", 1);
  definition.eos = token_at("tokenizer.ggml.eos_token_id", 2);
  if (definition.bos && fields.get("tokenizer.ggml.add_bos_token", adds_bos)) {
    definition.prefix = {*definition.bos};
  }
  if (definition.eos && fields.get("tokenizer.ggml.add_eos_token", false)) {
    definition.suffix = {*definition.eos};
  }
  const auto architecture = fields.get<std::string>("general.architecture", "");
  if (architecture == "phi3" && sentencepiece) strip_after_phi3_markers(definition);
  apply_family_rules(architecture, definition);
  apply_gguf_overrides(fields, definition);
  return definition;
}

}  // namespace chaski::tokenizer

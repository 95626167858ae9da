#include <algorithm>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "tokenizer/byte_spelling.h"
#include "tokenizer/formats/encoder_steps.h"
#include "tokenizer/formats/gguf_markers.h"
#include "tokenizer/formats/gguf_overrides.h"
#include "tokenizer/formats/readers.h"
#include "tokenizer/formats/splittings.h"

// llama.cpp's other keys change no id: the ids of the unknown, mask, separator and class tokens,
// `add_sep_token`, `token_type_count` and `remove_extra_whitespaces`. Only WordPiece follows
// `normalizer.*`, and only Unigram `precompiled_charsmap`.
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

/// GGUF marks the WordPiece tokens that start a word, and BERT marks the others.
std::string as_word_piece(const std::string& spelling, PieceKind kind) {
  if (spelling.starts_with(kSpaceMarker)) return spelling.substr(kSpaceMarker.size());
  // The first converters left every token in brackets as it was.
  const bool is_whole =
      kind != PieceKind::Normal || (spelling.starts_with('[') && spelling.ends_with(']'));
  return is_whole ? spelling : "##" + spelling;
}

void read_tokens(const Json& metadata, const Fields& fields, Tokenizer::Definition& definition) {
  auto spellings = fields.require<std::vector<std::string>>("tokenizer.ggml.tokens");
  const auto kinds = fields.get<std::vector<int>>("tokenizer.ggml.token_type", {});
  const Json scores = metadata.value("tokenizer.ggml.scores", Json::array());
  if ((!kinds.empty() && kinds.size() != spellings.size()) || !scores.is_array() ||
      (!scores.empty() && (scores.size() != spellings.size() || !scores[0].is_number()))) {
    fail("{} is damaged: it does not have one type and one score for each token", fields.source());
  }
  const auto model = fields.get<std::string>("tokenizer.ggml.model", "");
  for (std::size_t i = 0; i < spellings.size(); ++i) {
    const PieceKind kind = corrected_kind(
        spellings[i], kinds.empty() ? PieceKind::Normal : static_cast<PieceKind>(kinds[i]),
        model == "gpt2");
    if (model == "bert") spellings[i] = as_word_piece(spellings[i], kind);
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

/// Older files do not say whether they are cased, but only a cased vocabulary has capitals.
void use_bert_vocabulary(const Fields& fields, Tokenizer::Definition& definition) {
  const bool is_cased = definition.vocabulary.find("A").has_value();
  use_bert_rules({.lowercases = fields.get("tokenizer.ggml.normalizer.lowercase", !is_cased),
                  .strips_accents = fields.find<bool>("tokenizer.ggml.normalizer.strip_accents")},
                 definition);
}

/// XLM-RoBERTa's rules: each run of white space starts a word.
void use_unigram_vocabulary(const Fields& fields, Tokenizer::Definition& definition) {
  const auto rules = fields.get<std::vector<int>>("tokenizer.ggml.precompiled_charsmap", {});
  definition.normalizer.steps.emplace_back(
      CharacterMap(std::string(rules.begin(), rules.end()), fields.source()));
  const std::string marker(kSpaceMarker);
  definition.pre_tokenizer.steps = {
      Split{text::Pattern::regex(R"(\s)"), Split::Behavior::Removed}, EnsurePrefix{marker},
      Split{text::Pattern::literal(marker), Split::Behavior::MergedWithNext}};
  definition.decoder = {.replacements = {{text::Pattern::literal(marker), " "}},
                        .strips_leading_space = true};
  use_unigram(definition.bpe.unknown.value_or(-1), false, definition);
}

/// RoBERTa and XLM-RoBERTa write <s> A </s> </s> B </s>, whatever older files say.
void use_roberta_affixes(Tokenizer::Definition& definition) {
  definition.bos = definition.vocabulary.find("<s>");
  definition.eos = definition.vocabulary.find("</s>");
  if (!definition.bos || !definition.eos)
    fail("{} lacks RoBERTa's tokens <s> and </s>", definition.vocabulary.source());
  definition.prefix = {*definition.bos};
  definition.suffix = {*definition.eos};
  definition.between_texts.assign(2, *definition.eos);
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
  const auto architecture = fields.get<std::string>("general.architecture", "");
  if (model == "bert") {
    use_bert_vocabulary(fields, definition);
    return definition;
  }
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
  } else if (model == "t5" && architecture == "bert") {
    use_unigram_vocabulary(fields, definition);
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
  if (architecture == "bert") use_roberta_affixes(definition);
  if (architecture == "phi3" && sentencepiece) strip_after_phi3_markers(definition);
  apply_family_rules(architecture, definition);
  apply_gguf_overrides(fields, definition);
  return definition;
}

}  // namespace chaski::tokenizer

#include <algorithm>
#include <array>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/log.h"
#include "checkpoint/chat.h"
#include "convert/gguf_keys.h"
#include "tokenizer/byte_spelling.h"
#include "tokenizer/formats/gguf_overrides.h"
#include "tokenizer/formats/readers.h"
#include "tokenizer/formats/splittings.h"

namespace chaski::convert {
namespace {

using Definition = tokenizer::Tokenizer::Definition;
using Pair = std::pair<TokenId, TokenId>;
using tokenizer::PieceKind;

// Each published splitting cuts this in its own way. Falcon cuts a character at a byte
// that is spelled as a digit, such as the BC of "，", so the probe has no such character.
constexpr std::string_view kProbe =
    "We'LL don't pay  $1234567.89 (a+b=c), `x`!?\n\n\t 12 it's\r\n ...end camelCase e\u0301t\u00e9 "
    "驿站かな12ab。x.\n/y   ";

std::vector<std::string> words_of_probe(const tokenizer::PreTokenizer& splitting) {
  std::vector<std::string> words;
  splitting.for_each_word(kProbe, true, [&](std::string_view word) { words.emplace_back(word); });
  return words;
}

std::string splitting_name(const Definition& definition) {
  const std::vector<std::string> words = words_of_probe(definition.pre_tokenizer);
  std::string name;
  for (const tokenizer::NamedSplitting& splitting : tokenizer::named_splittings()) {
    if (words_of_probe(splitting.pre_tokenizer()) != words) continue;
    name = splitting.names.front();
    if (splitting.ignore_merges == definition.bpe.ignore_merges) break;
  }
  if (name.empty())
    fail("GGUF has no name for the way in which {} cuts text into words",
         definition.vocabulary.source());
  return name;
}

/// Where merging goes by scores, every way to spell a token from two others is a merge.
std::vector<Pair> merges_of(const Definition& definition) {
  if (definition.bpe.merges) return definition.bpe.merges->pairs();
  const tokenizer::Vocabulary& vocabulary = definition.vocabulary;
  std::vector<std::pair<float, Pair>> costed;
  for (TokenId token = 0; token < vocabulary.size(); ++token) {
    const std::string_view spelling = vocabulary[token].spelling;
    for (std::size_t cut = 1; vocabulary[token].mergeable && cut < spelling.size(); ++cut) {
      const auto left = vocabulary.find_mergeable(spelling.substr(0, cut));
      const auto right = vocabulary.find_mergeable(spelling.substr(cut));
      if (left && right) costed.push_back({-vocabulary[token].score, {*left, *right}});
    }
  }
  std::ranges::sort(costed);
  std::vector<Pair> merges(costed.size());
  std::ranges::transform(costed, merges.begin(), [](const auto& entry) { return entry.second; });
  return merges;
}

/// Where merging goes by a list, a token scores by the first merge that makes it.
std::vector<float> scores_of(const Definition& definition, int size) {
  const tokenizer::Vocabulary& vocabulary = definition.vocabulary;
  std::vector<float> scores(size, -1e9F);
  if (!definition.bpe.merges) {
    for (TokenId token = 0; token < std::min(size, vocabulary.size()); ++token)
      scores[token] = vocabulary[token].score;
    return scores;
  }
  for (const auto& [left, right] : definition.bpe.merges->pairs()) {
    const tokenizer::Merge merge = definition.bpe.merges->find(left, right);
    if (merge.result < size)
      scores[merge.result] = std::max(scores[merge.result], -static_cast<float>(merge.rank));
  }
  return scores;
}

PieceKind kind_of(const Definition& definition, TokenId token) {
  const tokenizer::Vocabulary::Entry& entry = definition.vocabulary[token];
  if (token == definition.bpe.unknown) return PieceKind::Unknown;
  if (definition.added.contains(token))
    return entry.special ? PieceKind::Control : PieceKind::UserDefined;
  if (definition.decoder.byte_tokens && tokenizer::byte_in_token(entry.spelling))
    return PieceKind::Byte;
  return entry.mergeable ? PieceKind::Normal : PieceKind::Unused;
}

void add_tokens(const Definition& definition, int size, checkpoint::GgufMetadata& metadata) {
  std::vector<std::string> spellings(size);
  std::vector<int> kinds(size);
  for (TokenId token = 0; token < size; ++token) {
    const bool exists =
        definition.vocabulary.contains(token) && !definition.vocabulary[token].spelling.empty();
    spellings[token] =
        exists ? definition.vocabulary[token].spelling : fmt::format("[PAD{}]", token);
    kinds[token] = static_cast<int>(exists ? kind_of(definition, token) : PieceKind::Unused);
  }
  metadata.emplace_back("tokenizer.ggml.tokens", std::move(spellings));
  metadata.emplace_back("tokenizer.ggml.token_type", std::move(kinds));
}

void add_merging(const Definition& definition, int size, checkpoint::GgufMetadata& metadata) {
  const bool is_byte_level = definition.decoder.byte_level;
  metadata.emplace_back("tokenizer.ggml.model", std::string(is_byte_level ? "gpt2" : "llama"));
  metadata.emplace_back("tokenizer.ggml.pre",
                        is_byte_level ? splitting_name(definition) : "default");
  if (!is_byte_level || !definition.bpe.merges)
    metadata.emplace_back("tokenizer.ggml.scores", scores_of(definition, size));
  if (!is_byte_level) {
    metadata.emplace_back("tokenizer.ggml.add_space_prefix",
                          definition.decoder.strips_leading_space);
    return;
  }
  const tokenizer::Vocabulary& vocabulary = definition.vocabulary;
  std::vector<std::string> merges;
  for (const auto& [left, right] : merges_of(definition))
    merges.push_back(vocabulary[left].spelling + " " + vocabulary[right].spelling);
  metadata.emplace_back("tokenizer.ggml.merges", std::move(merges));
}

void add_id(std::string_view name, std::optional<TokenId> token,
            checkpoint::GgufMetadata& metadata) {
  if (token) metadata.emplace_back(fmt::format("tokenizer.ggml.{}_token_id", name), *token);
}

void add_end_tokens(const model::Model& model, checkpoint::GgufMetadata& metadata) {
  constexpr auto kNames = std::to_array<std::string_view>({"eos", "eot", "eom"});
  const std::optional<TokenId> eos = model.tokenizer ? model.tokenizer->eos() : std::nullopt;
  std::vector<TokenId> ends = model.end_tokens;
  std::ranges::stable_partition(ends, [&](TokenId token) { return token == eos; });
  for (std::size_t i = 0; i < std::min(ends.size(), kNames.size()); ++i)
    add_id(kNames[i], ends[i], metadata);
  if (ends.size() > kNames.size())
    metadata.emplace_back(tokenizer::kGgufEndTokensKey, std::move(ends));
}

void add_special_ids(const Definition& definition, const chat::ChatTemplate& chat,
                     checkpoint::GgufMetadata& metadata) {
  const auto named = [&](const std::string& name) {
    const auto found = chat.special_tokens.find(name);
    return found == chat.special_tokens.end() ? std::nullopt
                                              : definition.vocabulary.find(found->second);
  };
  add_id("bos", definition.prefix.size() == 1 ? definition.prefix[0] : definition.bos, metadata);
  add_id("unknown", definition.bpe.unknown ? definition.bpe.unknown : named("unk_token"), metadata);
  add_id("padding", named("pad_token"), metadata);
  metadata.emplace_back("tokenizer.ggml.add_bos_token", definition.prefix.size() == 1);
  metadata.emplace_back("tokenizer.ggml.add_eos_token", !definition.suffix.empty());
}

/// Reads the standard keys back, and keeps under keys of our own whatever they could not say.
void add_overrides(const Definition& definition, checkpoint::GgufMetadata& metadata) {
  Json written;
  for (const auto& [key, value] : metadata)
    written[key] = std::visit([](const auto& held) { return Json(held); }, value);
  const Definition standard =
      tokenizer::read_gguf_vocabulary(written, definition.vocabulary.source());
  for (auto& [key, value] : tokenizer::gguf_overrides(definition, standard))
    metadata.emplace_back(key, std::move(value));
}

}  // namespace

void add_vocabulary_keys(const model::Model& model, checkpoint::GgufMetadata& metadata) {
  add_end_tokens(model, metadata);
  if (!model.tokenizer) {
    log_warning(
        "the model has no tokenizer, so the file will take only token ids; see --tokenizer");
    metadata.emplace_back("tokenizer.ggml.model", std::string("none"));
    return;
  }
  const Definition& definition = model.tokenizer->definition();
  if (definition.word_piece || definition.unigram)
    fail("{}: only a BPE tokenizer can be written to GGUF", definition.vocabulary.source());
  if (definition.vocabulary.size() > model.spec.vocabulary) {
    fail("the tokenizer has {} tokens, but the model only {}", definition.vocabulary.size(),
         model.spec.vocabulary);
  }
  add_merging(definition, model.spec.vocabulary, metadata);
  add_tokens(definition, model.spec.vocabulary, metadata);
  const chat::ChatTemplate chat = checkpoint::find_chat_template(
      model.tokenizer_path, *model.tokenizer, model.spec.architecture);
  add_special_ids(definition, chat, metadata);
  add_overrides(definition, metadata);
  // Without one, Mistral would pass for Llama 2.
  if (!chat.is_built_in || model.spec.architecture == "mistral")
    metadata.emplace_back("tokenizer.chat_template", chat.source);
  if (!chat.tool_source.empty())
    metadata.emplace_back("tokenizer.chat_template.tool_use", chat.tool_source);
}

}  // namespace chaski::convert

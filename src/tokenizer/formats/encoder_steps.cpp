#include "tokenizer/formats/encoder_steps.h"

#include <algorithm>
#include <limits>

#include "base/error.h"
#include "text/python_strings.h"
#include "tokenizer/formats/readers.h"

namespace chaski::tokenizer {
namespace {

constexpr std::size_t kBertWordCharacters = 100;

std::size_t longest_token(const Vocabulary& vocabulary) {
  std::size_t longest = 0;
  for (TokenId token = 0; token < vocabulary.size(); ++token)
    longest = std::max(longest, vocabulary[token].spelling.size());
  if (longest > kMaxPieceBytes)
    fail("{} has a token of more than {} bytes", vocabulary.source(), kMaxPieceBytes);
  return longest;
}

}  // namespace

void add_bert_normalizer(const BertNormalizing& options, Normalizer& normalizer) {
  auto& steps = normalizer.steps;
  const auto replace = [&](std::string_view expression, const char* replacement) {
    steps.emplace_back(text::Replace{text::Pattern::regex(expression), replacement});
  };
  if (options.cleans) {
    replace(R"([\x{FFFD}\p{Cf}\p{Co}]|[^\P{Cc}\t\n\r])", "");
    replace(R"([^\S ])", " ");
  }
  if (options.spaces_ideographs) steps.emplace_back(SpaceIdeographs{});
  if (options.strips_accents.value_or(options.lowercases)) {
    steps.emplace_back(UnicodeForm::Nfd);
    replace(R"(\p{Mn})", "");
  }
  if (options.lowercases) steps.emplace_back(Lowercase{});
}

void add_bert_splits(PreTokenizer& pre_tokenizer) {
  pre_tokenizer.steps.emplace_back(Split{text::Pattern::regex(R"(\s)"), Split::Behavior::Removed});
  pre_tokenizer.steps.emplace_back(Split{text::Pattern::regex(kPunctuation)});
}

void add_word_piece_decoder(const std::string& prefix, bool cleans_up, TokenDecoder& decoder) {
  decoder.space_before_each = decoder.strips_leading_space = true;
  decoder.replacements.push_back({text::Pattern::literal(" " + prefix), ""});
  if (!cleans_up) return;
  for (const char* ending : {".", "?", "!", ",", "n't", "'m", "'s", "'ve", "'re"})
    decoder.replacements.push_back({text::Pattern::literal(std::string(" ") + ending), ending});
}

void use_word_piece(const std::string& prefix, TokenId unknown, std::size_t max_characters,
                    Tokenizer::Definition& definition) {
  const std::size_t longest = longest_token(definition.vocabulary);
  definition.word_piece = {prefix, unknown, max_characters, longest};
  definition.bpe.unknown = unknown;
}

void use_unigram(TokenId unknown, bool byte_fallback, Tokenizer::Definition& definition) {
  constexpr double kUnknownPenalty = 10;
  const Vocabulary& vocabulary = definition.vocabulary;
  if (!vocabulary.contains(unknown))
    fail("{}: its unknown token (unk_id) is not in its vocabulary", vocabulary.source());
  double lowest = std::numeric_limits<double>::max();
  for (TokenId token = 0; token < vocabulary.size(); ++token) {
    if (vocabulary[token].mergeable) lowest = std::min<double>(lowest, vocabulary[token].score);
  }
  definition.unigram = {unknown, lowest - kUnknownPenalty, byte_fallback,
                        longest_token(vocabulary)};
  definition.bpe.unknown = unknown;
}

void use_bert_rules(const BertNormalizing& options, Tokenizer::Definition& definition) {
  const auto require = [&](std::string_view spelling) {
    const std::optional<TokenId> token = definition.vocabulary.find(spelling);
    if (!token) fail("{} lacks BERT's token {}", definition.vocabulary.source(), spelling);
    return *token;
  };
  add_bert_normalizer(options, definition.normalizer);
  add_bert_splits(definition.pre_tokenizer);
  add_word_piece_decoder("##", true, definition.decoder);
  use_word_piece("##", require("[UNK]"), kBertWordCharacters, definition);
  definition.prefix = {require("[CLS]")};
  definition.between_texts = definition.suffix = {require("[SEP]")};
  definition.types_second_text = true;
}

Tokenizer::Definition read_word_list(std::string_view lines, const Fields& config,
                                     const std::string& source) {
  Tokenizer::Definition definition(source);
  if (lines.ends_with('\n')) lines.remove_suffix(1);
  for (const std::string_view line : text::split(lines, "\n")) {
    const bool is_special = line == "[PAD]" || line == "[UNK]" || line == "[CLS]" ||
                            line == "[SEP]" || line == "[MASK]";
    add_piece(std::string(line), 0, is_special ? PieceKind::Control : PieceKind::Normal,
              definition);
  }
  use_bert_rules({.spaces_ideographs = config.get("tokenize_chinese_chars", true),
                  .lowercases = config.get("do_lower_case", true),
                  .strips_accents = config.find<bool>("strip_accents")},
                 definition);
  return definition;
}

}  // namespace chaski::tokenizer

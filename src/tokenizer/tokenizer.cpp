#include "tokenizer/tokenizer.h"

#include <algorithm>

#include "base/error.h"
#include "text/marked_text.h"
#include "text/python_strings.h"
#include "text/utf8.h"
#include "tokenizer/byte_spelling.h"
#include "tokenizer/definition.h"
#include "tokenizer/detokenizer.h"

namespace chaski::tokenizer {
namespace {

/// A special token is looked for as it is spelled, whatever its file says. Llama 2's first
/// tokenizer.json has "<s>" normalised, which would find it only after a space.
bool is_normalized(const AddedToken& token) {
  return token.normalized && !token.special;
}

/// Finds every added token by its spelling, or else the normalised ones in normalised text.
AddedTokenFinder finder_of(const Tokenizer::Definition& definition, bool in_normalized_text) {
  std::vector<AddedToken> tokens;
  for (auto [id, token] : definition.added) {
    if (!in_normalized_text && token.normalized) token.content = definition.vocabulary[id].spelling;
    if (text::find_invalid_utf8(token.content)) {
      fail("{}: the added token {} is not valid UTF-8", definition.vocabulary.source(), id);
    }
    if ((!in_normalized_text || is_normalized(token)) && !token.content.empty())
      tokens.push_back(std::move(token));
  }
  return AddedTokenFinder(std::move(tokens));
}

/// SentencePiece's words are whole texts, which BPE cuts again at their space markers.
void check_word_length(std::string_view word, std::size_t most) {
  while (word.size() > most) {
    std::size_t end = 0;
    while (word.substr(end).starts_with(kSpaceMarker)) end += kSpaceMarker.size();
    end = std::min(text::find_in(word, kSpaceMarker, end), word.size());
    if (text::count_characters(word.substr(0, end)) > most)
      fail("the text has a word of more than {} characters; split it", most);
    word.remove_prefix(end);
  }
}

/// Appends the tokens of a text's words, by the tokenizer's own model.
class WordEncoder {
 public:
  WordEncoder(const Tokenizer::Definition& definition, const Bpe& bpe, std::size_t text_size,
              std::vector<TokenId>& tokens)
      : definition_(definition), tokens_(tokens), bpe_(bpe, text_size, tokens) {}

  void append(std::string_view word) {
    if (definition_.word_piece)
      return definition_.word_piece->append(definition_.vocabulary, word, tokens_);
    if (definition_.unigram)
      return definition_.unigram->append(definition_.vocabulary, word, tokens_);
    bpe_.append(word);
  }

 private:
  const Tokenizer::Definition& definition_;
  std::vector<TokenId>& tokens_;
  Bpe::Encoder bpe_;
};

}  // namespace

struct Tokenizer::Parts {
  explicit Parts(Definition from)
      : definition(std::move(from)),
        bpe(definition.vocabulary, definition.bpe),
        in_raw_text(finder_of(definition, false)),
        in_normalized_text(finder_of(definition, true)) {
    bytes.reserve(definition.vocabulary.size());
    for (TokenId token = 0; token < definition.vocabulary.size(); ++token) {
      bytes.push_back(definition.decoder.bytes_of(definition.vocabulary[token]));
    }
    is_made_by_merges.resize(definition.vocabulary.size());
    for (const auto& [id, token] : definition.added) {
      is_made_by_merges[id] = definition.vocabulary[id].mergeable && id != definition.bpe.unknown &&
                              token.only_after.empty();
    }
  }

  /// Which added tokens a text may have.
  struct Filter {
    AddedTokenFinder::Accept in_raw_text, in_normalized_text;
    std::function<bool(const AddedToken&)> from_merges;
  };

  std::vector<TokenId> encode(std::string_view text, EncodeOptions options,
                              const Filter& filter) const;
  std::vector<TokenId> spelled_out(const std::vector<TokenId>& tokens,
                                   const std::vector<std::size_t>& positions) const;

  Definition definition;
  Bpe bpe;
  AddedTokenFinder in_raw_text, in_normalized_text;
  std::vector<std::string> bytes;
  std::vector<bool> is_made_by_merges;  ///< true for the added tokens that BPE can produce too
};

std::vector<TokenId> Tokenizer::Parts::encode(std::string_view text, EncodeOptions options,
                                              const Filter& filter) const {
  if (const auto offset = text::find_invalid_utf8(text)) {
    fail("the text is not valid UTF-8 at byte offset {}; convert it to UTF-8", *offset);
  }
  std::vector<TokenId> tokens;
  if (options.add_special) tokens = definition.prefix;

  WordEncoder encoder(definition, bpe, text.size(), tokens);
  std::vector<std::size_t> refused;
  const PreTokenizer::Visit encode_word = [&](std::string_view word) {
    check_word_length(word, options.max_word_length);
    std::size_t at = tokens.size();
    encoder.append(word);
    for (; filter.from_merges && at < tokens.size(); ++at) {
      if (is_made_by_merges[tokens[at]] && !filter.from_merges(definition.added.at(tokens[at])))
        refused.push_back(at);
    }
  };
  bool at_start = true;
  for (const auto& raw : in_raw_text.split(text, filter.in_raw_text)) {
    const std::string normalized = definition.normalizer.apply(raw.text);
    for (const auto& part : in_normalized_text.split(normalized, filter.in_normalized_text)) {
      definition.pre_tokenizer.for_each_word(part.text, at_start, encode_word);
      if (part.token != nullptr) tokens.push_back(part.token->id);
      at_start = false;
    }
    if (raw.token != nullptr) tokens.push_back(raw.token->id);
  }

  if (options.add_special) {
    tokens.insert(tokens.end(), definition.suffix.begin(), definition.suffix.end());
  }
  if (!refused.empty()) return spelled_out(tokens, refused);
  return tokens;
}

/// `tokens`, with those at `positions` replaced by the tokens of their characters.
std::vector<TokenId> Tokenizer::Parts::spelled_out(
    const std::vector<TokenId>& tokens, const std::vector<std::size_t>& positions) const {
  std::vector<TokenId> result;
  WordEncoder encoder(definition, bpe, 0, result);
  auto next = positions.begin();
  for (std::size_t at = 0; at < tokens.size(); ++at) {
    if (next == positions.end() || *next != at) {
      result.push_back(tokens[at]);
      continue;
    }
    ++next;
    for (std::string_view rest = definition.vocabulary[tokens[at]].spelling; !rest.empty();
         rest.remove_prefix(text::character_length(rest[0]))) {
      encoder.append(rest.substr(0, text::character_length(rest[0])));
    }
  }
  return result;
}

Tokenizer::Tokenizer(Definition definition)
    : parts_(std::make_unique<Parts>(std::move(definition))) {}
Tokenizer::~Tokenizer() = default;
Tokenizer::Tokenizer(Tokenizer&&) noexcept = default;
Tokenizer& Tokenizer::operator=(Tokenizer&&) noexcept = default;

Tokenizer Tokenizer::of_bytes() {
  Definition definition("the byte tokenizer");
  for (int byte = 0; byte < 256; ++byte) {
    definition.vocabulary.set(byte, {.spelling = byte_token(byte)});
  }
  definition.bpe.byte_fallback = true;
  definition.decoder.byte_tokens = true;
  return Tokenizer(std::move(definition));
}

std::vector<TokenId> Tokenizer::encode(std::string_view text, EncodeOptions options) const {
  const auto in_raw_text = [&](const AddedToken& token, std::string_view /*match*/) {
    return token.special ? options.parse_special : !token.normalized;
  };
  const auto any = [](const AddedToken& /*token*/, std::string_view /*match*/) { return true; };
  return parts_->encode(text, options, {in_raw_text, any, nullptr});
}

std::vector<TokenId> Tokenizer::encode_marked(const text::MarkedText& text,
                                              const std::function<bool(TokenId)>& is_control,
                                              EncodeOptions options) const {
  const auto is_ordinary = [&](const AddedToken& token) {
    return !token.special && !is_control(token.id);
  };
  // Normalised text has no marks, so control tokens are looked for only in the raw text.
  const auto in_raw_text = [&](const AddedToken& token, std::string_view match) {
    return is_ordinary(token) ? !token.normalized : text.is_trusted(match);
  };
  const auto in_normalized_text = [&](const AddedToken& token, std::string_view /*match*/) {
    return is_ordinary(token);
  };
  return parts_->encode(text.string(), options, {in_raw_text, in_normalized_text, is_ordinary});
}

std::string Tokenizer::decode(std::span<const TokenId> tokens, bool skip_special) const {
  Detokenizer detokenizer(*this, {}, skip_special);
  std::string text;
  for (const TokenId token : tokens) text += detokenizer.push(token);
  return std::move(text) + detokenizer.finish();
}

std::string_view Tokenizer::bytes_of(TokenId token) const {
  if (!parts_->definition.vocabulary.contains(token)) return {};
  return parts_->bytes[token];
}

std::string_view Tokenizer::spelling(TokenId token) const {
  const Vocabulary& vocabulary = parts_->definition.vocabulary;
  return vocabulary.contains(token) ? vocabulary[token].spelling : std::string_view();
}

std::optional<TokenId> Tokenizer::find(std::string_view spelling) const {
  return parts_->definition.vocabulary.find(spelling);
}

bool Tokenizer::is_special(TokenId token) const {
  const Vocabulary& vocabulary = parts_->definition.vocabulary;
  return vocabulary.contains(token) && vocabulary[token].special;
}

bool Tokenizer::is_plain(TokenId token) const {
  const Vocabulary& vocabulary = parts_->definition.vocabulary;
  return vocabulary.contains(token) && vocabulary[token].mergeable && !vocabulary[token].special;
}

bool Tokenizer::strips_leading_space() const {
  return parts_->definition.decoder.strips_leading_space;
}

const Tokenizer::Definition& Tokenizer::definition() const {
  return parts_->definition;
}

int Tokenizer::size() const {
  return parts_->definition.vocabulary.size();
}

const std::vector<TokenId>& Tokenizer::start_tokens() const {
  return parts_->definition.prefix;
}

std::optional<TokenId> Tokenizer::bos() const {
  return parts_->definition.bos;
}

std::optional<TokenId> Tokenizer::eos() const {
  return parts_->definition.eos;
}

}  // namespace chaski::tokenizer

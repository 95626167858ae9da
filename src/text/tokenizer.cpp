#include "text/tokenizer.h"

#include "base/error.h"
#include "text/byte_spelling.h"
#include "text/definition.h"
#include "text/detokenizer.h"
#include "text/utf8.h"

namespace chaski::text {
namespace {

AddedTokenFinder finder_of(const Tokenizer::Definition& definition, bool normalized) {
  std::vector<AddedToken> tokens;
  for (const auto& [id, token] : definition.added) {
    if (find_invalid_utf8(token.content)) {
      fail("{}: the added token {} is not valid UTF-8", definition.vocabulary.source(), id);
    }
    if (token.normalized == normalized && !token.content.empty()) tokens.push_back(token);
  }
  return AddedTokenFinder(std::move(tokens));
}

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
  }

  Definition definition;
  Bpe bpe;
  AddedTokenFinder in_raw_text, in_normalized_text;
  std::vector<std::string> bytes;
};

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
  if (const auto offset = find_invalid_utf8(text)) {
    fail("the text is not valid UTF-8 at byte offset {}; convert it to UTF-8", *offset);
  }
  const Definition& definition = parts_->definition;
  std::vector<TokenId> tokens;
  if (options.add_special) tokens = definition.prefix;

  Bpe::Encoder encoder(parts_->bpe, text.size(), tokens);
  const PreTokenizer::Visit encode_word = [&](std::string_view word) { encoder.append(word); };
  bool at_start = true;
  for (const auto& raw : parts_->in_raw_text.split(text, options.parse_special)) {
    const std::string normalized = definition.normalizer.apply(raw.text);
    for (const auto& part : parts_->in_normalized_text.split(normalized, options.parse_special)) {
      definition.pre_tokenizer.for_each_word(part.text, at_start, encode_word);
      if (part.token != nullptr) tokens.push_back(part.token->id);
      at_start = false;
    }
    if (raw.token != nullptr) tokens.push_back(raw.token->id);
  }

  if (options.add_special) {
    tokens.insert(tokens.end(), definition.suffix.begin(), definition.suffix.end());
  }
  return tokens;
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

}  // namespace chaski::text

#include <charconv>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "tokenizer/formats/readers.h"

namespace chaski::tokenizer {
namespace {

/// A token given by its spelling, or by an object with more to say.
TokenId add_special_token(const Json& value, const std::string& source,
                          Tokenizer::Definition& definition) {
  AddedToken token = value.is_string() ? AddedToken{.content = value.get<std::string>()}
                                       : read_added_token(Fields(value, source), true);
  token.special = true;
  const std::optional<TokenId> known = definition.vocabulary.find(token.content);
  if (!known || !definition.added.contains(*known)) return definition.add_token(std::move(token));
  definition.vocabulary.mark_special(*known);
  definition.added.at(*known).special = true;
  return *known;
}

void add_numbered_tokens(const Fields& tokens, Tokenizer::Definition& definition) {
  for (const std::string& key : tokens.keys()) {
    const std::optional<Fields> fields = tokens.child(key);
    TokenId id = -1;
    std::from_chars(key.data(), key.data() + key.size(), id);
    if (!fields || id < 0) fail("{}: \"{:.60}\" is not a token's id", tokens.source(), key);
    if (definition.added.contains(id)) continue;
    AddedToken token = read_added_token(*fields, false);
    token.id = id;
    definition.add_token(std::move(token));
  }
}

std::vector<TokenId> affix_of(bool wanted, std::optional<TokenId> token) {
  return wanted && token ? std::vector{*token} : std::vector<TokenId>{};
}

}  // namespace

AddedToken read_added_token(const Fields& fields, bool special_by_default) {
  const bool special = fields.get("special", special_by_default);
  return {.content = fields.require<std::string>("content"),
          .id = fields.get("id", -1),
          .special = special,
          .normalized = fields.get("normalized", !special),
          .single_word = fields.get("single_word", false),
          .lstrip = fields.get("lstrip", false),
          .rstrip = fields.get("rstrip", false)};
}

void apply_tokenizer_config(const Json& config, const std::string& source, bool decides_affixes,
                            Tokenizer::Definition& definition) {
  const Fields fields(config, source);
  if (const auto tokens = fields.child("added_tokens_decoder")) {
    add_numbered_tokens(*tokens, definition);
  }
  for (const std::string key : {"unk_token", "bos_token", "eos_token", "pad_token"}) {
    if (!fields.has(key) || config.at(key) == Json("")) continue;
    const TokenId token = add_special_token(config.at(key), source, definition);
    if (key == "bos_token") definition.bos = token;
    if (key == "eos_token") definition.eos = token;
  }
  for (const char* key : {"additional_special_tokens", "extra_special_tokens"}) {
    if (!fields.has(key)) continue;
    for (const Json& token : config.at(key)) add_special_token(token, source, definition);
  }
  if (!decides_affixes) return;
  definition.prefix =
      affix_of(fields.get("add_bos_token", !definition.prefix.empty()), definition.bos);
  definition.suffix =
      affix_of(fields.get("add_eos_token", !definition.suffix.empty()), definition.eos);
}

void apply_added_tokens(const Fields& ids, Tokenizer::Definition& definition) {
  for (const std::string& content : ids.keys()) {
    const TokenId id = ids.require<int>(content);
    if (!definition.added.contains(id)) definition.add_token({.content = content, .id = id});
  }
}

}  // namespace chaski::tokenizer

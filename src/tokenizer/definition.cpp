#include "tokenizer/definition.h"

namespace chaski::tokenizer {

TokenId Tokenizer::Definition::add_token(AddedToken token) {
  if (const std::optional<TokenId> known = vocabulary.find(token.content)) {
    token.id = *known;
  } else {
    if (token.id < 0) token.id = vocabulary.size();
    vocabulary.set(token.id, {.spelling = token.content});
  }
  if (token.special) vocabulary.mark_special(token.id);
  if (token.normalized) token.content = normalizer.apply(token.content);
  const TokenId id = token.id;
  added[id] = std::move(token);
  return id;
}

}  // namespace chaski::tokenizer

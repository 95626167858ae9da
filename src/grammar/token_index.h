#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "chaski/token.h"
#include "grammar/automaton.h"

namespace chaski::grammar {

/// A bit for each token.
using Mask = std::vector<std::uint32_t>;

/// A vocabulary, arranged to find the tokens that an automaton takes next.
///
/// Most tokens are plain: whole characters that a JSON string takes unescaped. Inside a string only
/// their length matters, so only the few others have to be tried.
class TokenIndex {
 public:
  /// The bytes of each token. One that has none is never allowed.
  explicit TokenIndex(std::vector<std::string> tokens);

  std::string_view bytes_of(TokenId token) const { return tokens_[token]; }
  Mask allowed(Automaton& automaton, Automaton::State state) const;

 private:
  /// A trie in depth-first order. Tokens of equal bytes follow each other as nodes with no byte.
  struct Node {
    int end;  ///< of the nodes below it
    TokenId token;
    std::int16_t depth, byte;
  };

  std::vector<Node> trie_of(std::vector<TokenId> tokens) const;
  static void walk(std::span<const Node> trie, Automaton& automaton, Automaton::State state,
                   Mask& mask);

  std::vector<std::string> tokens_;
  std::vector<Node> plain_, others_;
  std::vector<Mask> plain_up_to_;  ///< by the count of characters
};

}  // namespace chaski::grammar

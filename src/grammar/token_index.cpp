#include "grammar/token_index.h"

#include <algorithm>
#include <array>

#include "base/units.h"
#include "text/python_strings.h"
#include "text/utf8.h"

namespace chaski::grammar {
namespace {

constexpr std::size_t kMaxTokenBytes = 512;
constexpr TokenId kNoToken = -1;
constexpr std::int16_t kNoByte = -1;

bool is_plain(std::string_view bytes) {
  return std::ranges::none_of(bytes,
                              [](unsigned char c) { return c < ' ' || c == '"' || c == '\\'; }) &&
         !text::find_invalid_utf8(bytes);
}

void allow(TokenId token, Mask& mask) {
  mask[token / 32] |= 1U << token % 32;
}

}  // namespace

TokenIndex::TokenIndex(std::vector<std::string> tokens) : tokens_(std::move(tokens)) {
  const Mask none(divide_up<std::size_t>(tokens_.size(), 32));
  plain_up_to_.push_back(none);
  std::vector<TokenId> plain, others;
  for (TokenId token = 0; token < std::ssize(tokens_); ++token) {
    const std::string& bytes = tokens_[token];
    if (bytes.empty() || bytes.size() > kMaxTokenBytes) continue;
    const bool is_one_of_plain = is_plain(bytes);
    (is_one_of_plain ? plain : others).push_back(token);
    if (!is_one_of_plain) continue;
    const std::size_t length = text::count_characters(bytes);
    if (length >= plain_up_to_.size()) plain_up_to_.resize(length + 1, none);
    allow(token, plain_up_to_[length]);
  }
  for (std::size_t length = 1; length < plain_up_to_.size(); ++length) {
    Mask& mask = plain_up_to_[length];
    std::ranges::transform(mask, plain_up_to_[length - 1], mask.begin(), std::bit_or());
  }
  plain_ = trie_of(std::move(plain));
  others_ = trie_of(std::move(others));
}

std::vector<TokenIndex::Node> TokenIndex::trie_of(std::vector<TokenId> tokens) const {
  std::ranges::sort(tokens, {}, [&](TokenId token) { return bytes_of(token); });
  std::vector<Node> trie;
  std::vector<std::size_t> path;
  const auto climb_to = [&](std::size_t depth) {
    for (; path.size() > depth; path.pop_back())
      trie[path.back()].end = static_cast<int>(trie.size());
  };
  for (std::string_view last; const TokenId token : tokens) {
    const std::string_view bytes = bytes_of(token);
    climb_to(std::ranges::mismatch(bytes, last).in1 - bytes.begin());
    if (bytes == last)
      trie.push_back({0, kNoToken, static_cast<std::int16_t>(path.size()), kNoByte});
    for (std::size_t depth = path.size(); depth < bytes.size(); ++depth) {
      path.push_back(trie.size());
      trie.push_back({0, kNoToken, static_cast<std::int16_t>(depth),
                      static_cast<unsigned char>(bytes[depth])});
    }
    trie.back().token = token;
    last = bytes;
  }
  climb_to(0);
  return trie;
}

void TokenIndex::walk(std::span<const Node> trie, Automaton& automaton, Automaton::State state,
                      Mask& mask) {
  std::array<Automaton::State, kMaxTokenBytes + 2> at_depth;
  at_depth[0] = state;
  for (std::size_t index = 0; index < trie.size();) {
    const auto [end, token, depth, byte] = trie[index++];
    if (byte != kNoByte) at_depth[depth + 1] = automaton.after(at_depth[depth], byte);
    if (byte != kNoByte && at_depth[depth + 1] == Automaton::kDead) {
      index = end;
    } else if (token != kNoToken) {
      allow(token, mask);
    }
  }
}

Mask TokenIndex::allowed(Automaton& automaton, Automaton::State state) const {
  const std::size_t longest = plain_up_to_.size() - 1;
  const std::size_t certain = automaton.free_characters(state);
  Mask mask = plain_up_to_[std::min(certain, longest)];
  if (certain < longest) walk(plain_, automaton, automaton.without_free_text(state), mask);
  walk(others_, automaton, state, mask);
  return mask;
}

}  // namespace chaski::grammar

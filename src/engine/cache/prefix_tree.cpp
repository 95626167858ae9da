#include "engine/cache/prefix_tree.h"

#include "base/random.h"

namespace chaski::engine {
namespace {

std::string key_of(PrefixTree::Name before, std::span<const TokenId> tokens) {
  std::string key(reinterpret_cast<const char*>(&before), sizeof before);
  return key.append(reinterpret_cast<const char*>(tokens.data()), tokens.size_bytes());
}

}  // namespace

PrefixTree::Name PrefixTree::root(std::string_view salt, std::uint64_t scope) {
  // Counting never reaches the top bit.
  return random_bits(std::hash<std::string_view>()(salt), scope) | Name{1} << 63;
}

PrefixTree::Node* PrefixTree::find(Name before, std::span<const TokenId> tokens) {
  const auto found = nodes_.find(key_of(before, tokens));
  return found == nodes_.end() ? nullptr : &found->second;
}

PrefixTree::Node* PrefixTree::descend(Name root, Node* parent, std::span<const TokenId> tokens) {
  const auto [entry, is_new] =
      nodes_.try_emplace(key_of(parent != nullptr ? parent->name : root, tokens));
  Node* node = &entry->second;
  if (is_new) {
    *node = {++last_name_, parent, &entry->first, std::vector(groups_, -1)};
    use(parent);
  }
  use(node);
  drop(parent);
  return node;
}

void PrefixTree::use(Node* node) {
  if (node != nullptr) ++node->users;
}

void PrefixTree::drop(Node* node) {
  while (node != nullptr && --node->users == 0) {
    const auto entry = nodes_.find(*node->key);
    node = node->parent;
    nodes_.erase(entry);
  }
}

}  // namespace chaski::engine

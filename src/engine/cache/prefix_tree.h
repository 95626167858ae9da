#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "chaski/token.h"

namespace chaski::engine {

/// The prefixes, in whole blocks, that sequences have had, and the blocks that still hold their
/// ends. A node outlives its own blocks while a longer prefix is in use, because a window needs
/// only the last ones.
class PrefixTree {
 public:
  /// Stands for all the tokens of a prefix. No name is used twice.
  using Name = std::uint64_t;

  struct Node {
    Name name;
    Node* parent;
    const std::string* key;
    std::vector<int> blocks;  ///< by cache group; negative where none holds it
    int users = 0;  ///< its children, its blocks, its snapshot, and the sequences that end in it
    int snapshot = -1;  ///< the slot that has the state after these tokens, if any has
  };

  /// The empty prefix, in a space of names that is apart for each salt and scope.
  static Name root(std::string_view salt, std::uint64_t scope);

  explicit PrefixTree(int groups) : groups_(groups) {}

  std::size_t size() const { return nodes_.size(); }

  /// The node of `tokens` after `before`, or null.
  Node* find(Name before, std::span<const TokenId> tokens);
  /// Finds or makes the node of `tokens` after `parent`, or after `root` if that is null. The
  /// caller is then a user of that node, and no longer of `parent`.
  Node* descend(Name root, Node* parent, std::span<const TokenId> tokens);

  // Both take null.
  static void use(Node* node);
  /// Removes the nodes that are left with no users.
  void drop(Node* node);

 private:
  int groups_;
  Name last_name_ = 0;
  /// A key spells out the parent's name and the tokens, so equal hashes are not enough for a hit.
  std::unordered_map<std::string, Node> nodes_;
};

}  // namespace chaski::engine

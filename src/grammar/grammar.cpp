#include "grammar/grammar.h"

#include <algorithm>
#include <array>

#include "base/error.h"

namespace chaski::grammar {
namespace {

using Kind = Grammar::Node::Kind;

constexpr std::size_t kMaxSteps = 8'000'000;

}  // namespace

void Grammar::spend(std::size_t steps) {
  steps_ += steps;
  if (steps_ > kMaxSteps) fail("it takes more than {} steps to compile", kMaxSteps);
}

Term Grammar::add(Node node, std::span<const Term> parts) {
  if (nodes_.size() == kMaxNodes) fail("its grammar has more than {} nodes", kMaxNodes);
  spend(parts.size_bytes());
  if (node.kind != Kind::Bytes) node.first = static_cast<int>(parts_.size());
  node.count = static_cast<int>(parts.size());
  parts_.insert(parts_.end(), parts.begin(), parts.end());
  nodes_.push_back(node);
  return static_cast<Term>(nodes_.size() - 1);
}

Term Grammar::one_of(const ByteSet& bytes) {
  if (const auto known = byte_nodes_.find(bytes); known != byte_nodes_.end()) return known->second;
  const Term term = add({.kind = Kind::Bytes, .first = static_cast<int>(byte_sets_.size())}, {});
  byte_sets_.push_back(bytes);
  return byte_nodes_[bytes] = term;
}

Term Grammar::one_of(std::string_view bytes) {
  ByteSet set;
  for (const unsigned char byte : bytes) set.set(byte);
  return one_of(set);
}

Term Grammar::range(int first, int last) {
  ByteSet set;
  for (int byte = first; byte <= last; ++byte) set.set(byte);
  return one_of(set);
}

Term Grammar::literal(std::string_view text) {
  std::vector<Term> parts(text.size());
  std::ranges::transform(text, parts.begin(),
                         [&](unsigned char byte) { return range(byte, byte); });
  return sequence(parts);
}

Term Grammar::sequence(const std::vector<Term>& parts) {
  return parts.size() == 1 ? parts[0] : add({Kind::Sequence}, parts);
}

Term Grammar::choice(const std::vector<Term>& parts) {
  return parts.size() == 1 ? parts[0] : add({Kind::Choice}, parts);
}

Term Grammar::repeat(Term part, int least, int most, bool is_free_text) {
  if (least > most) return choice({});
  return add({Kind::Repeat, is_free_text, least, most}, std::array{part});
}

Term Grammar::search(Term character, Term match, bool ends_with_match, int most) {
  const Term after = ends_with_match ? sequence({}) : repeat(character, 0, most, true);
  return add({.kind = Kind::Search, .most = most}, std::array{character, match, after});
}

void Grammar::define(Term placeholder, Term part) {
  parts_.push_back(part);
  nodes_[placeholder].first = static_cast<int>(parts_.size() - 1);
  nodes_[placeholder].count = 1;
}

bool Grammar::prune(Term root) {
  struct Use {
    Term user;
    int previous;  ///< use of the same part, or -1
  };
  const auto memory = nodes_.get_allocator();
  // How many more of its parts must be shown to match some text before a node does.
  std::pmr::vector<int> missing(nodes_.size(), memory);
  std::pmr::vector<int> last_use(nodes_.size(), -1, memory);
  std::pmr::vector<Use> uses(memory);
  uses.reserve(parts_.size());
  std::pmr::vector<Term> shown(memory);
  for (Term term = 0; const Node& node : nodes_) {
    for (int index = node.first; index < node.first + node.count; ++index) {
      uses.push_back({term, last_use[parts_[index]]});
      last_use[parts_[index]] = static_cast<int>(uses.size() - 1);
    }
    missing[term] = node.kind == Kind::Bytes    ? static_cast<int>(bytes(term).none())
                    : node.kind == Kind::Choice ? 1
                    : node.kind == Kind::Repeat ? std::min(node.least, 1)
                                                : node.count;
    if (missing[term] == 0) shown.push_back(term);
    ++term;
  }
  for (std::size_t i = 0; i < shown.size(); ++i) {
    for (int use = last_use[shown[i]]; use >= 0; use = uses[use].previous) {
      if (--missing[uses[use].user] == 0) shown.push_back(uses[use].user);
    }
  }
  const auto is_barren = [&](Term term) { return missing[term] > 0; };
  for (Node& node : nodes_) {
    if (node.kind == Kind::Choice) {
      const auto first = parts_.begin() + node.first;
      node.count = static_cast<int>(std::remove_if(first, first + node.count, is_barren) - first);
    }
    if (node.kind == Kind::Repeat && is_barren(parts_[node.first])) node.most = 0;
  }
  return !is_barren(root);
}

}  // namespace chaski::grammar

#pragma once

#include <bitset>
#include <cstdint>
#include <limits>
#include <memory_resource>
#include <span>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace chaski::grammar {

/// A node of a Grammar, by number.
using Term = int;
using ByteSet = std::bitset<256>;

inline constexpr int kUnbounded = std::numeric_limits<int>::max();
inline constexpr int kMaxNodes = 200'000;
/// Of a schema, a regex, or a list of choices.
inline constexpr std::size_t kMaxSourceBytes = 128 << 10;

/// The schema of a call whose own cannot be used.
inline constexpr std::string_view kAnyObject = R"({"type": "object"})";

/// A context-free grammar of bytes. Its builders refuse to go past kMaxNodes.
class Grammar {
 public:
  struct Node {
    enum class Kind : std::uint8_t { Bytes, Sequence, Choice, Repeat, Search };

    Kind kind;
    /// It repeats any character of a JSON string, and a quote follows it.
    bool is_free_text = false;
    int least = 0, most = 0;
    int first = 0, count = 0;  ///< where its parts are, or its set of bytes
  };

  explicit Grammar(std::pmr::memory_resource* memory = std::pmr::get_default_resource())
      : nodes_(memory), parts_(memory), byte_sets_(memory), byte_nodes_(memory) {}

  const Node& operator[](Term term) const { return nodes_[term]; }
  std::span<const Term> parts(const Node& node) const {
    return std::span(parts_).subspan(node.first, node.count);
  }
  const ByteSet& bytes(Term term) const { return byte_sets_[nodes_[term].first]; }
  std::span<const ByteSet> byte_sets() const { return byte_sets_; }

  Term one_of(const ByteSet& bytes);
  Term one_of(std::string_view bytes);
  Term range(int first, int last);
  Term literal(std::string_view text);
  Term sequence(const std::vector<Term>& parts);
  /// With no parts, it matches nothing.
  Term choice(const std::vector<Term>& parts);
  Term repeat(Term part, int least, int most, bool is_free_text = false);
  Term optional(Term part) { return repeat(part, 0, 1); }
  /// `match` with free text before it, and after it unless `ends_with_match`. The two texts have
  /// `most` of `character` between them.
  Term search(Term character, Term match, bool ends_with_match, int most);

  /// For recursion: gives a `choice({})` its part.
  void define(Term placeholder, Term part);

  /// Counts the work of building, in about the bytes handled, and refuses too much. References
  /// can make a short schema take any amount.
  void spend(std::size_t steps);

  /// Drops the parts that no text matches, so that a match never leads to a dead end. Returns
  /// whether anything is left of `root`.
  bool prune(Term root);

 private:
  Term add(Node node, std::span<const Term> parts);

  std::pmr::vector<Node> nodes_;
  std::pmr::vector<Term> parts_;
  std::pmr::vector<ByteSet> byte_sets_;
  std::pmr::unordered_map<ByteSet, Term> byte_nodes_;
  std::size_t steps_ = 0;
};

}  // namespace chaski::grammar

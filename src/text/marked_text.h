#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace chaski::text {

/// Text that knows which of its bytes are trusted: those that a chat template wrote, as against
/// those that a client sent. Bytes are untrusted unless they are marked.
class MarkedText {
 public:
  MarkedText() = default;
  explicit MarkedText(std::string untrusted) : string_(std::move(untrusted)) {}
  static MarkedText trusted(std::string_view text);

  const std::string& string() const { return string_; }
  std::size_t size() const { return string_.size(); }
  std::size_t allocated_bytes() const;

  /// Where `view`, which points into string(), starts.
  std::size_t offset_of(std::string_view view) const { return view.data() - string_.data(); }
  /// Whether every byte of `view`, which points into string() and is not empty, is trusted.
  bool is_trusted(std::string_view view) const;
  /// A copy of `view`, which points into string(), with its marks.
  MarkedText part(std::string_view view) const;
  /// `other` with these marks. It has as many characters as this text.
  MarkedText respelled(std::string_view other) const;

  MarkedText& append(std::string_view text, bool is_trusted);
  MarkedText& append(const MarkedText& other) { return append_part(other, other.string_); }
  MarkedText& append_part(const MarkedText& other, std::string_view view);

  /// Calls `visit(text, is_trusted)` for each stretch of bytes that are marked alike.
  void for_each_run(const auto& visit) const {
    const std::string_view whole = string_;
    std::size_t done = 0;
    for (const auto& [begin, end] : trusted_) {
      if (begin > done) visit(whole.substr(done, begin - done), false);
      visit(whole.substr(begin, end - begin), true);
      done = end;
    }
    if (done < size()) visit(whole.substr(done), false);
  }

 private:
  struct Span {
    std::size_t begin, end;
  };

  std::vector<Span>::const_iterator first_ending_after(std::size_t offset) const;
  void mark(Span last);

  std::string string_;
  std::vector<Span> trusted_;  ///< in order; none is empty or touches the next
};

}  // namespace chaski::text

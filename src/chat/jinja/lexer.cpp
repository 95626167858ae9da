#include "chat/jinja/lexer.h"

#include <algorithm>
#include <cctype>
#include <charconv>

#include "base/error.h"
#include "text/python_strings.h"
#include "text/text_file.h"
#include "text/utf8.h"

namespace chaski::jinja {
namespace {

constexpr auto kNowhere = std::string_view::npos;

bool is_digit(char c) {
  return c >= '0' && c <= '9';
}

class Lexer {
 public:
  explicit Lexer(std::string_view source) : rest_(source) {}

  std::vector<Token> run() {
    while (!rest_.empty()) {
      read_text(std::min(next_tag(0), rest_.size()));
      if (rest_.empty()) break;
      const char opener = take(2)[1];
      if (rest_.starts_with('-') || rest_.starts_with('+')) take(1);
      opener == '#' ? skip_comment() : read_tag(opener == '%');
    }
    add(Token::Kind::End, "the end");
    return std::move(tokens_);
  }

 private:
  std::size_t next_tag(std::size_t from) const {
    for (std::size_t at = from; (at = rest_.find('{', at)) != kNowhere; ++at) {
      if (peek(at + 1) == '{' || peek(at + 1) == '%' || peek(at + 1) == '#') return at;
    }
    return kNowhere;
  }

  /// Up to the tag at `end`, less the white space that the tag removes.
  void read_text(std::size_t end) {
    std::string_view kept = rest_.substr(0, end);
    if (peek(end + 2) == '-') {
      kept = text::strip_right(kept);
    } else if (end < rest_.size() && peek(end + 1) != '{' && peek(end + 2) != '+') {
      const std::size_t line_start = kept.rfind('\n') + 1;
      if ((line_start > 0 || at_line_start_) && text::strip(kept.substr(line_start)).empty()) {
        kept = kept.substr(0, line_start);
      }
    }
    if (!kept.empty()) add(Token::Kind::Text, kept);
    take(end);
  }

  void skip_comment() {
    const std::size_t end = rest_.find("#}");
    if (end == kNowhere) fail("line {}: the comment is not closed", line_);
    const bool has_sign = end > 0 && (rest_[end - 1] == '-' || rest_[end - 1] == '+');
    take(end - (has_sign ? 1 : 0));
    read_close("#}");
  }

  bool read_close(std::string_view closer) {
    const char sign = peek(0) == '-' || peek(0) == '+' ? peek(0) : '\0';
    if (!rest_.substr(sign != 0 ? 1 : 0).starts_with(closer)) return false;
    take(sign != 0 ? 3 : 2);
    if (sign == '-') skip_space();
    if (sign == 0 && closer != "}}" && rest_.starts_with('\n')) take(1);
    return true;
  }

  void read_tag(bool is_statement) {
    const std::size_t first = tokens_.size();
    add(is_statement ? Token::Kind::OpenStatement : Token::Kind::OpenPrint, "a tag");
    for (open_braces_ = 0;
         skip_space(), open_braces_ > 0 || !read_close(is_statement ? "%}" : "}}");) {
      if (rest_.empty()) fail("line {}: the tag is not closed", tokens_[first].line);
      read_word();
    }
    if (is_statement && tokens_.size() == first + 2 && tokens_.back().text == "raw") {
      tokens_.resize(first);
      return read_raw();
    }
    add(Token::Kind::Close, "the end of the tag");
  }

  void read_raw() {
    for (std::size_t at = 0; (at = rest_.find("{%", at)) != kNowhere; ++at) {
      const std::string_view inside = text::strip_left(rest_.substr(at + 2), "-+ \t\n");
      if (!inside.starts_with("endraw")) continue;
      read_text(at);
      take(rest_.size() - text::strip_left(inside.substr(6)).size());
      if (read_close("%}")) return;
      break;
    }
    fail("line {}: the raw block is not closed", line_);
  }

  void read_word() {
    if (peek(0) == '"' || peek(0) == '\'') return read_string();
    if (is_digit(peek(0))) return read_number();
    std::size_t size = 0;
    while (std::isalnum(static_cast<unsigned char>(peek(size))) != 0 || peek(size) == '_') ++size;
    if (size > 0) return add(Token::Kind::Name, take(size));
    for (const std::string_view pair : {"==", "!=", "<=", ">=", "//", "**"}) {
      if (rest_.starts_with(pair)) return add(Token::Kind::Symbol, take(2));
    }
    open_braces_ += peek(0) == '{' ? 1 : peek(0) == '}' ? -1 : 0;
    add(Token::Kind::Symbol, take(text::character_length(peek(0))));
  }

  void read_number() {
    std::size_t size = 0;
    const auto digits_after = [&](std::size_t lead) {
      if (!is_digit(peek(size + lead))) return;
      for (size += lead; is_digit(peek(size));) ++size;
    };
    digits_after(0);
    if (peek(size) == '.' && tokens_.back().text != ".") digits_after(1);
    if (peek(size) == 'e' || peek(size) == 'E') {
      digits_after(peek(size + 1) == '-' || peek(size + 1) == '+' ? 2 : 1);
    }
    add(Token::Kind::Number, take(size));
  }

  void read_string() {
    const char quote = take(1)[0];
    std::string value;
    while (peek(0) != quote) {
      if (rest_.size() < 2) fail("line {}: the string is not closed", line_);
      const char c = take(1)[0];
      c == '\\' ? read_escape(value) : value.push_back(c);
    }
    take(1);
    add(Token::Kind::String, value);
  }

  void read_escape(std::string& value) {
    constexpr std::string_view kLetters = "abfnrtv0\\'\"";
    constexpr std::string_view kMeanings("\a\b\f\n\r\t\v\0\\'\"", kLetters.size());
    const char letter = take(1)[0];
    if (const std::size_t size = letter == 'x' ? 2 : letter == 'u' ? 4 : letter == 'U' ? 8 : 0) {
      const std::string_view digits = take(size);
      std::uint32_t code = 0;
      const char* end = std::from_chars(digits.begin(), digits.end(), code, 16).ptr;
      if (end != digits.begin() + size || code > 0x10FFFF || code >> 11 == 0x1B) {
        fail("line {}: a \\{} escape is not a character", line_, letter);
      }
      text::append_character(value, code);
    } else if (const std::size_t at = kLetters.find(letter); at != kNowhere) {
      value += kMeanings[at];
    } else if (letter != '\n') {
      value += {'\\', letter};
    }
  }

  char peek(std::size_t at) const { return at < rest_.size() ? rest_[at] : '\0'; }
  void skip_space() { take(rest_.size() - text::strip_left(rest_).size()); }
  void add(Token::Kind kind, std::string_view text) {
    tokens_.push_back({kind, std::string(text), line_});
  }

  std::string_view take(std::size_t size) {
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(taken.size());
    line_ += static_cast<int>(std::ranges::count(taken, '\n'));
    if (!taken.empty()) at_line_start_ = taken.back() == '\n';
    return taken;
  }

  std::string_view rest_;
  int line_ = 1;
  bool at_line_start_ = true;
  int open_braces_ = 0;
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> tokenize(std::string_view source) {
  if (text::find_invalid_utf8(source)) fail("it is not UTF-8");
  std::string plain = text::with_line_feeds(source);
  if (plain.ends_with('\n')) plain.pop_back();
  return Lexer(plain).run();
}

}  // namespace chaski::jinja

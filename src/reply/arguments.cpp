#include "reply/arguments.h"

#include <algorithm>
#include <utility>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "base/json.h"

namespace chaski::reply {
namespace {

/// Writes bytes as they stand inside a JSON string.
void append_escaped(std::string_view bytes, std::string& json) {
  constexpr std::string_view kRaw = "\"\\\n\r\t", kLetters = "\"\\nrt";
  for (const char c : bytes) {
    if (const std::size_t at = kRaw.find(c); at != std::string_view::npos) {
      json += {'\\', kLetters[at]};
    } else if (static_cast<unsigned char>(c) < ' ') {
      json += fmt::format("\\u{:04x}", static_cast<int>(c));
    } else {
      json += c;
    }
  }
}

std::string in_quotes(std::string_view bytes) {
  std::string json = "\"";
  append_escaped(bytes, json);
  return json + '"';
}

/// Reads one value in JSON, in Python's spelling or in Gemma's, which differ only in their
/// strings, keys and words.
class LiteralReader final : public ArgumentsReader {
 public:
  explicit LiteralReader(const Notation& notation)
      : raw_quote_(notation.quote), has_keywords_(notation.kind == Notation::Kind::Python) {}

  bool read(Scanner& scanner, std::string& json) override {
    if (has_keywords_ && !has_begun_) open('(', json);
    while (!has_ended_ && !scanner.rest.empty()) {
      if (!(quote_.empty() ? read_structure(scanner, json) : read_string(scanner, json))) break;
    }
    if (scanner.is_last && brackets_.empty() && !word_.empty()) end_word(json);
    return has_ended_;
  }

 private:
  void open(char bracket, std::string& json) {
    has_begun_ = true;
    brackets_ += bracket;
    expects_key_ = bracket != '[';
    json += bracket == '[' ? '[' : '{';
  }

  void end_value() { has_ended_ = brackets_.empty(); }

  void end_word(std::string& json) {
    const std::string_view word =
        std::string_view(word_).substr(0, word_.find_last_not_of(kSpace) + 1);
    if (word.empty()) return;
    json += expects_key_      ? in_quotes(word)
            : word == "True"  ? "true"
            : word == "False" ? "false"
            : word == "None"  ? "null"
                              : std::string(word);
    word_.clear();
    end_value();
  }

  /// These two return false to wait for more text.
  bool read_structure(Scanner& scanner, std::string& json) {
    if (word_.empty()) {
      for (const std::string_view quote : {raw_quote_, std::string_view("\""), {"'"}}) {
        const Match match = quote.empty() ? Match::No : scanner.take_literal(quote);
        if (match == Match::NotYet) return false;
        if (match == Match::No) continue;
        quote_ = quote;
        json += '"';
        return true;
      }
    }
    const char c = scanner.rest[0];
    scanner.rest.remove_prefix(1);
    const bool is_in_key = expects_key_ && !word_.empty();
    if (c == ':' || (c == '=' && brackets_ == "(")) {
      end_word(json);
      expects_key_ = false;
      json += ": ";
    } else if (is_in_key || std::string_view("{[,}])").find(c) == std::string_view::npos) {
      if (!word_.empty() || !is_space(c)) word_ += c;
    } else if (c == '{' || c == '[') {
      open(c, json);
    } else {
      end_word(json);
      if (brackets_.empty()) {
        json += c;
        return has_ended_ = true;
      }
      const bool is_in_list = brackets_.back() == '[';
      expects_key_ = c == ',' && !is_in_list;
      json += c == ',' ? ", " : is_in_list ? "]" : "}";
      if (c != ',') brackets_.pop_back();
      end_value();
    }
    return true;
  }

  bool read_string(Scanner& scanner, std::string& json) {
    std::string_view& rest = scanner.rest;
    if (quote_ == raw_quote_) {
      append_escaped(scanner.take_until(quote_), json);
    } else {
      while (!rest.empty() && rest[0] != quote_[0]) {
        const std::size_t size = rest[0] == '\\' ? 2 : 1;
        if (size > rest.size()) return false;
        if (size == 1) append_escaped(rest.substr(0, 1), json);
        if (size == 2) json += rest[1] == '\'' ? "'" : rest.substr(0, 2);
        rest.remove_prefix(size);
      }
    }
    if (scanner.take_literal(quote_) != Match::Yes) return false;
    quote_ = {};
    json += '"';
    end_value();
    return true;
  }

  const std::string_view raw_quote_;
  const bool has_keywords_;
  std::string brackets_;    ///< that are open
  std::string word_;        ///< a bare key, a number or the like, until it ends
  std::string_view quote_;  ///< of the string that is open
  bool expects_key_ = false, has_begun_ = false, has_ended_ = false;
};

/// Reads keys and values between tags. A value is held while it may be something other than a
/// string, and is passed on as it comes from then on.
class TaggedReader final : public ArgumentsReader {
 public:
  TaggedReader(const Notation& notation, const ParameterTypes& types)
      : notation_(notation), all_types_(types) {}

  bool read(Scanner& scanner, std::string& json) override {
    while (true) {
      if (types_ != nullptr && !read_value(scanner, json)) return false;
      Scanner ahead = scanner;
      const Match start = ahead.take(notation_.key_start);
      if (start == Match::No) break;
      if (start == Match::NotYet) return false;
      const std::string key(ahead.take_until(notation_.key_end.substr(0, 1)));
      if (ahead.take(notation_.key_end) != Match::Yes) return false;
      scanner = ahead;
      json += (std::exchange(has_members_, true) ? ", " : "{") + in_quotes(key) + ": ";
      types_ = &all_types_.of(key);
      skips_padding_ = notation_.pads_values;
    }
    // A reply that is cut here may have had more arguments to give.
    if (Scanner{scanner.rest, false}.take(notation_.key_start) == Match::NotYet) return false;
    json += has_members_ ? "}" : "{}";
    return true;
  }

 private:
  bool allows(std::string_view type) const { return types_->empty() || types_->contains(type); }

  bool is_surely_a_string() const {
    constexpr std::size_t kLongestScalar = 128;
    if (!allows("string")) return false;
    if (types_->size() == 1) return true;
    Scanner start{value_, true};
    start.skip_space();
    const std::string_view text = start.rest;
    if (text.starts_with('{') && allows("object")) return false;
    return text.size() > kLongestScalar && !(text.starts_with('[') && allows("array"));
  }

  /// The held value as JSON of a type that its parameter may have, or else as a string.
  std::string held_as_json() const {
    std::string json;
    Scanner whole{value_, true};
    const bool has_ended = LiteralReader({}).read(whole, json);
    whole.skip_space();
    if (!has_ended || !whole.rest.empty()) return in_quotes(value_);
    const Json value = Json::parse(json, nullptr, false);
    const bool fits = value.is_string() ? !allows("string") : allows(value.type_name());
    return !value.is_discarded() && fits ? json : in_quotes(value_);
  }

  /// Returns whether the value has ended.
  bool read_value(Scanner& scanner, std::string& json) {
    if (scanner.rest.empty()) return false;
    if (std::exchange(skips_padding_, false)) scanner.take_literal("\n");
    value_ += scanner.take_until(notation_.value_end);
    const bool has_ended = scanner.take_literal(notation_.value_end) == Match::Yes;
    const bool may_be_padded = notation_.pads_values && value_.ends_with('\n');
    if (may_be_padded) value_.pop_back();
    if (!is_string_ && is_surely_a_string()) {
      is_string_ = true;
      json += '"';
    }
    if (is_string_) append_escaped(std::exchange(value_, {}), json);
    if (!has_ended) {
      if (may_be_padded) value_ += '\n';
      return false;
    }
    json += is_string_ ? "\"" : held_as_json();
    value_.clear();
    is_string_ = false;
    types_ = nullptr;
    return true;
  }

  const Notation& notation_;
  const ParameterTypes& all_types_;
  const ParameterTypes::Names* types_ = nullptr;  ///< of the value that is open
  std::string value_;                             ///< the part of it that is held
  bool has_members_ = false, skips_padding_ = false, is_string_ = false;
};

}  // namespace

std::unique_ptr<ArgumentsReader> arguments_reader(const Notation& notation,
                                                  const ParameterTypes& types) {
  if (notation.kind == Notation::Kind::Tagged)
    return std::make_unique<TaggedReader>(notation, types);
  return std::make_unique<LiteralReader>(notation);
}

}  // namespace chaski::reply

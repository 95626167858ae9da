#include "chat/jinja/spelling.h"

#include <algorithm>
#include <cmath>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "base/json.h"
#include "text/python_repr.h"

namespace chaski::jinja {
namespace {

using Kind = Value::Kind;

std::string float_repr(double number) {
  const std::string shortest = fmt::format("{}", number);
  return shortest.find_first_of(".en") == std::string::npos ? shortest + ".0" : shortest;
}

template <typename Range, typename Spell>
std::string joined(const Range& items, const Spell& spell) {
  std::string text;
  for (bool first = true; const auto& item : items) {
    text.append(std::exchange(first, false) ? "" : ", ").append(spell(item));
  }
  return text;
}

class JsonWriter {
 public:
  explicit JsonWriter(const JsonStyle& style) : style_(style) {}

  void write(const Value& value) {
    if (value.is(Kind::String)) {
      write_string(value.marked());
    } else if (value.is(Kind::List) && value.sequence() != Value::Sequence::Generator) {
      write_all("[]", value.list(), [&](const Value& item) { write(item); });
    } else if (value.is(Kind::Dict)) {
      write_object({value.dict().begin(), value.dict().end()});
    } else if (value.is(Kind::Bool)) {
      append(value.is_true() ? "true" : "false");
    } else if (value.is_number() || value.is(Kind::None)) {
      append(value.is_number() ? repr(value) : "null");
    } else {
      value.fail_expecting("something that JSON can hold");
    }
  }

  text::MarkedText text;

 private:
  void write_string(const text::MarkedText& string) {
    append("\"");
    string.for_each_run([&](std::string_view run, bool is_trusted) {
      const std::string quoted = Json(run).dump(-1, ' ', style_.ensure_ascii);
      append(std::string_view(quoted).substr(1, quoted.size() - 2), is_trusted);
    });
    append("\"");
  }

  void write_object(std::vector<std::pair<Value, Value>> entries) {
    for (auto& [key, value] : entries) {
      if (!key.is(Kind::String)) key = to_json(key);
    }
    if (style_.sort_keys) {
      std::ranges::sort(entries, {}, [](const auto& entry) { return entry.first.string(); });
    }
    write_all("{}", entries, [&](const auto& entry) {
      write(entry.first);
      append(style_.key_separator);
      write(entry.second);
    });
  }

  template <typename Items, typename Write>
  void write_all(std::string_view brackets, const Items& items, const Write& write_item) {
    append(brackets.substr(0, 1));
    ++depth_;
    for (bool first = true; const auto& item : items) {
      if (!std::exchange(first, false)) append(style_.item_separator);
      start_line();
      write_item(item);
    }
    --depth_;
    if (!items.empty()) start_line();
    append(brackets.substr(1));
  }

  void start_line() {
    if (!style_.indent) return;
    append("\n");
    for (int level = 0; level < depth_; ++level) append(*style_.indent);
  }

  void append(std::string_view part, bool is_trusted = false) {
    check_value_size(static_cast<double>(text.size() + part.size()));
    text.append(part, is_trusted);
  }

  const JsonStyle& style_;
  int depth_ = 0;
};

/// nlohmann's own ordered objects take quadratic time to fill.
class ValueBuilder final : public Json::json_sax_t {
 public:
  /// Of the outermost object, only `keys` are built, unless there are none.
  explicit ValueBuilder(std::span<const std::string_view> keys = {}) : keys_(keys) {}

  bool null() override { return add({}); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(std::int64_t value) override { return add(value); }
  bool number_unsigned(std::uint64_t value) override {
    return std::in_range<std::int64_t>(value) ? add(value) : add(static_cast<double>(value));
  }
  bool number_float(double value, const std::string& /*text*/) override { return add(value); }
  // The parser's buffer is as large as the longest string so far, so it is copied and not taken.
  bool string(std::string& value) override { return skips_ || add(value); }
  bool binary(Json::binary_t& /*value*/) override { return false; }
  bool key(std::string& value) override {
    if (open.size() == 2 && !keys_.empty()) skips_ = std::ranges::count(keys_, value) == 0;
    return string(value);
  }
  bool start_object(std::size_t size) override { return start_array(size); }
  bool start_array(std::size_t /*size*/) override {
    open.emplace_back();
    return open.size() < kMaxValueDepth;
  }
  bool end_array() override {
    List items = close();
    return skips_ || add(std::move(items));
  }
  bool end_object() override {
    const List parts = close();
    Dict entries;
    for (std::size_t i = 0; i < parts.size(); i += 2) entries.set(parts[i], parts[i + 1]);
    return skips_ || add(std::move(entries));
  }
  bool parse_error(std::size_t /*at*/, const std::string& /*token*/,
                   const Json::exception& /*error*/) override {
    return false;
  }

  std::vector<List> open{1};

 private:
  bool add(Value value) {
    if (skips_) return true;
    open_items_.resize(open_items_.size() + kBytesPerItem);
    open.back().push_back(std::move(value));
    return true;
  }

  List close() {
    List parts = std::move(open.back());
    open.pop_back();
    open_items_.resize(open_items_.size() - parts.size() * kBytesPerItem);
    skips_ &= open.size() > 1;
    return parts;
  }

  static constexpr std::size_t kBytesPerItem = 2 * sizeof(Value);  // a list grows by doubling

  std::span<const std::string_view> keys_;
  bool skips_ = false;
  Allocation open_items_;
};

}  // namespace

std::string str(const Value& value) {
  if (value.is(Kind::Undefined)) return "";
  return value.is(Kind::String) ? value.string() : repr(value);
}

Value as_string(const Value& value) {
  if (value.is(Kind::String)) return value;
  return value.is_number() ? Value(text::MarkedText::trusted(str(value))) : Value(str(value));
}

std::string repr(const Value& value) {
  switch (value.kind()) {
    case Kind::Undefined:
      return "Undefined";
    case Kind::None:
      return "None";
    case Kind::Bool:
      return value.is_true() ? "True" : "False";
    case Kind::Int:
      return std::to_string(value.integer());
    case Kind::Float:
      return float_repr(value.number());
    case Kind::String:
      return text::python_repr(value.string());
    case Kind::List:
      if (value.sequence() != Value::Sequence::Tuple) return "[" + joined(value.list(), repr) + "]";
      return "(" + joined(value.list(), repr) + (value.list().size() == 1 ? ",)" : ")");
    case Kind::Dict: {
      const auto entry = [](const auto& pair) {
        return repr(pair.first) + ": " + repr(pair.second);
      };
      return "{" + joined(value.dict(), entry) + "}";
    }
    default:
      value.fail_expecting("something that can be printed");
  }
}

std::string to_json(const Value& value, const JsonStyle& style) {
  return to_marked_json(value, style).string();
}

text::MarkedText to_marked_json(const Value& value, const JsonStyle& style) {
  JsonWriter writer(style);
  writer.write(value);
  return std::move(writer.text);
}

std::optional<Value> from_json(std::string_view text) {
  ValueBuilder builder;
  if (!Json::sax_parse(text, &builder)) return std::nullopt;
  return builder.open[0][0];
}

std::optional<Dict> members_from_json(std::string_view text,
                                      std::span<const std::string_view> keys) {
  ValueBuilder builder(keys);
  if (!Json::sax_parse(text, &builder) || !builder.open[0][0].is(Kind::Dict)) return std::nullopt;
  return builder.open[0][0].dict();
}

}  // namespace chaski::jinja

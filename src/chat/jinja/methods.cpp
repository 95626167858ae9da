#include "chat/jinja/methods.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/system/local_time.h"
#include "chat/jinja/spelling.h"
#include "text/python_strings.h"

namespace chaski::jinja {
namespace {

using Kind = Value::Kind;
using text::Case;
using text::MarkedText;
using Methods =
    std::map<std::string_view, Value (*)(const Value& self, const Arguments& arguments)>;

constexpr int kLongestRange = 100'000;  // as in Jinja's sandbox
constexpr int kMaxStrippedBytes = 1024;

template <std::string_view (*Strip)(std::string_view, text::Stripped)>
Value stripped(const Value& self, const Arguments& arguments) {
  const Value characters = arguments.get(0, "chars", {});
  if (characters.is(Kind::None)) return self.marked().part(Strip(self.string(), {}));
  if (characters.string().size() > kMaxStrippedBytes) fail("too many characters to strip");
  return self.marked().part(Strip(self.string(), characters.string()));
}

template <Case Wanted>
Value in_case(const Value& self, const Arguments& /*arguments*/) {
  return self.marked().respelled(text::in_case(self.string(), Wanted));
}

template <bool AtStart>
Value has_affix(const Value& self, const Arguments& arguments) {
  const Value given = arguments.require(0, "affix");
  return std::ranges::any_of(given.is(Kind::List) ? given.list() : List{given},
                             [&](const Value& affix) {
                               return AtStart ? self.string().starts_with(affix.string())
                                              : self.string().ends_with(affix.string());
                             });
}

/// Views into `self`.
std::vector<std::string_view> cut(const Value& self, const Value& separator, std::int64_t most) {
  if (separator == "") fail("the separator is empty");
  const auto max_parts = static_cast<std::int64_t>(max_value_bytes() / sizeof(Value));
  auto parts =
      text::split(self.string(), separator.is(Kind::None) ? text::Stripped() : separator.string(),
                  most < 0 || most > max_parts ? max_parts : most);
  check_value_size(1.0 * sizeof(Value) * parts.size());
  return parts;
}

List parts_of(const Value& self, const Value& separator, std::int64_t most) {
  List parts;
  for (const std::string_view part : cut(self, separator, most))
    parts.emplace_back(self.marked().part(part));
  return parts;
}

Value split(const Value& self, const Arguments& arguments) {
  return parts_of(self, arguments.get(0, "sep", {}), arguments.get(1, "maxsplit", -1).integer());
}

Value joined(const Value& separator, const List& parts) {
  MarkedText whole;
  for (bool first = true; const Value& part : parts) {
    if (!std::exchange(first, false)) whole.append(separator.marked());
    check_value_size(static_cast<double>(whole.append(part.marked()).size()));
  }
  return whole;
}

Value split_from_right(const Value& self, const Arguments& arguments) {
  const Value separator = arguments.require(0, "sep");
  List parts = parts_of(self, separator, -1);
  const std::int64_t most = arguments.get(1, "maxsplit", -1).integer();
  if (most < 0 || most >= std::ssize(parts)) return parts;
  parts[0] = joined(separator, {parts.begin(), parts.end() - most});
  parts.erase(parts.begin() + 1, parts.end() - most);
  return parts;
}

Value replace(const Value& self, const Arguments& arguments) {
  const Value replacement = arguments.require(1, "new");
  const auto parts =
      cut(self, arguments.require(0, "old").string(), arguments.get(2, "count", -1).integer());
  MarkedText whole;
  for (bool first = true; const std::string_view part : parts) {
    if (!std::exchange(first, false)) whole.append(replacement.marked());
    check_value_size(static_cast<double>(whole.append_part(self.marked(), part).size()));
  }
  return whole;
}

Value split_lines(const Value& self, const Arguments& /*arguments*/) {
  List lines;
  for (std::string_view rest = self.string(); !rest.empty();) {
    const std::size_t end = std::min(rest.find_first_of("\r\n"), rest.size());
    lines.emplace_back(self.marked().part(rest.substr(0, end)));
    rest.remove_prefix(std::min(end + (rest.substr(end).starts_with("\r\n") ? 2 : 1), rest.size()));
  }
  return lines;
}

Value find(const Value& self, const Arguments& arguments) {
  if (arguments.positional.size() != 1) fail("find is supported with one argument");
  const std::size_t at = text::find_in(self.string(), arguments.positional[0].string());
  if (at == std::string::npos) return -1;
  return text::count_characters(self.string().substr(0, at));
}

Value format(const Value& self, const Arguments& arguments) {
  const List parts = parts_of(self, "{}", -1);
  MarkedText whole;
  for (std::size_t i = 0; i < parts.size(); ++i) {
    if (parts[i].string().find_first_of("{}") != std::string::npos) {
      fail("format is supported with plain {{}} fields only");
    }
    if (i > 0) whole.append(as_string(arguments.require(i - 1, "value")).marked());
    whole.append(parts[i].marked());
    check_value_size(static_cast<double>(whole.size()));
  }
  return whole;
}

const Methods& string_methods() {
  static const Methods methods = {
      {"strip", stripped<text::strip>},
      {"lstrip", stripped<text::strip_left>},
      {"rstrip", stripped<text::strip_right>},
      {"lower", in_case<Case::Lower>},
      {"upper", in_case<Case::Upper>},
      {"title", in_case<Case::Title>},
      {"capitalize", in_case<Case::Capitalized>},
      {"startswith", has_affix<true>},
      {"endswith", has_affix<false>},
      {"split", split},
      {"rsplit", split_from_right},
      {"splitlines", split_lines},
      {"replace", replace},
      {"find", find},
      {"format", format},
      {"count",
       [](const Value& self, const Arguments& arguments) -> Value {
         return cut(self, arguments.require(0, "sub").string(), -1).size() - 1;
       }},
      {"join", [](const Value& self, const Arguments& arguments) {
         return joined(self, arguments.require(0, "items").items());
       }}};
  return methods;
}

template <bool Keys, bool Values>
Value view(const Value& self, const Arguments& /*arguments*/) {
  List items;
  for (const auto& [key, value] : self.dict()) {
    items.push_back(!Values ? key : !Keys ? value : Value({key, value}, Value::Sequence::Tuple));
  }
  return items;
}

const Methods& dict_methods() {
  static const Methods methods = {
      {"items", view<true, true>},
      {"keys", view<true, false>},
      {"values", view<false, true>},
      {"get", [](const Value& self, const Arguments& arguments) {
         const Value* found = self.dict().find(arguments.require(0, "key"));
         return found != nullptr ? *found : arguments.get(1, "default", {});
       }}};
  return methods;
}

Value range(const Arguments& arguments) {
  const bool from_zero = arguments.positional.size() == 1;
  const auto bound = [&](std::size_t index, int usual) {
    return static_cast<double>(arguments.get(index, "", usual).integer());
  };
  const double start = from_zero ? 0 : bound(0, 0);
  const double step = bound(2, 1);
  const double count = (bound(from_zero ? 0 : 1, 0) - start) / step;
  if (step == 0 || count > kLongestRange) fail("a range has more than {} items", kLongestRange);
  List numbers;
  for (int i = 0; i < count; ++i) numbers.emplace_back(std::llround(start + i * step));
  return numbers;
}

Dict entries_of(const Arguments& arguments) {
  Dict entries = arguments.get(0, "", Dict()).dict();
  for (const auto& [key, value] : arguments.named) entries.set(key, value);
  return entries;
}

Value strftime_now(const Arguments& arguments) {
  const Value format = arguments.require(0, "format");
  const bool is_trusted = format.is_true() && format.marked().is_trusted(format.string());
  return MarkedText().append(local_time(format.string()), is_trusted);
}

}  // namespace

std::optional<Value> method_of(const Value& object, const std::string& name) {
  if (!object.is(Kind::String) && !object.is(Kind::Dict)) return std::nullopt;
  const Methods& methods = object.is(Kind::String) ? string_methods() : dict_methods();
  const auto found = methods.find(name);
  if (found == methods.end()) return std::nullopt;
  return Value::function(std::bind_front(found->second, object));
}

const Dict& global_functions() {
  static const Dict functions = {
      {"range", Value::function(range)},
      {"dict", Value::function(entries_of)},
      {"strftime_now", Value::function(strftime_now)},
      {"namespace", Value::function([](const Arguments& arguments) {
         return Value::name_space(entries_of(arguments));
       })},
      {"raise_exception", Value::function([](const Arguments& arguments) -> Value {
         fail("{:.500}", str(arguments.require(0, "message")));
       })}};
  return functions;
}

}  // namespace chaski::jinja

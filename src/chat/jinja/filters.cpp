#include "chat/jinja/filters.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/error.h"
#include "chat/jinja/methods.h"
#include "chat/jinja/operators.h"
#include "chat/jinja/spelling.h"
#include "text/python_strings.h"

namespace chaski::jinja {
namespace {

using Kind = Value::Kind;
using Filter = Value (*)(const Value& subject, const Arguments& arguments);

Value generator(List items) {
  return {std::move(items), Value::Sequence::Generator};
}

Value call_method(const Value& object, const std::string& name, const Arguments& arguments = {}) {
  return attribute_of(object, name).call(arguments);
}

Arguments without_first(const Arguments& arguments, std::size_t count) {
  const List& all = arguments.positional;
  return {{all.begin() + std::min(count, all.size()), all.end()}, arguments.named};
}

/// Follows a path such as "function.name". None is the item itself.
Value at_path(Value item, const Value& path) {
  if (path.is(Kind::None)) return item;
  if (!path.is(Kind::String)) return item_of(item, path);
  for (const std::string_view key : text::split(path.string(), ".", kMaxValueDepth)) {
    item = item_of(item, key);
  }
  return item;
}

/// The items of a filter that applies `arguments` to each, which takes their sizes multiplied.
List items_to_work_on(const Value& subject, const Arguments& arguments) {
  List items = subject.is_true() ? subject.items() : List();
  const std::size_t each =
      Value(arguments.positional).spelled_bytes() + Value(arguments.named).spelled_bytes();
  check_value_size(1.0 / 16 * items.size() * each);
  return items;
}

template <bool Wanted, bool ByAttribute>
Value select(const Value& subject, const Arguments& arguments) {
  const Value path = ByAttribute ? arguments.require(0, "attribute") : Value();
  const Value test = arguments.get(ByAttribute ? 1 : 0, "", {});
  const Arguments rest = without_first(arguments, ByAttribute ? 2 : 1);
  List kept;
  for (const Value& item : items_to_work_on(subject, arguments)) {
    const Value tested = at_path(item, path);
    const bool passes =
        test.is(Kind::None) ? tested.is_true() : apply_test(test.string(), tested, rest);
    if (passes == Wanted) kept.push_back(item);
  }
  return generator(std::move(kept));
}

Value map(const Value& subject, const Arguments& arguments) {
  const Arguments rest = without_first(arguments, 1);
  const Value* fallback = arguments.named.find("default");
  List items = items_to_work_on(subject, arguments);
  double bytes = 0;
  for (Value& item : items) {
    item = arguments.positional.empty()
               ? at_path(item, arguments.require(0, "attribute"))
               : apply_filter(arguments.positional[0].string(), item, rest);
    if (item.is(Kind::Undefined) && fallback != nullptr) item = *fallback;
    check_value_size(bytes += item.spelled_bytes());
  }
  return generator(std::move(items));
}

Value sort_key(const Value& item, const Value& path, const Value& case_sensitive) {
  Value key = at_path(item, path);
  if (key.is(Kind::String) && !case_sensitive.is_true()) return call_method(key, "lower");
  return key;
}

Value sorted(const List& items, const Value& reverse, const Value& case_sensitive,
             const Value& path) {
  std::vector<std::pair<Value, Value>> keyed;
  for (const Value& item : items) keyed.emplace_back(sort_key(item, path, case_sensitive), item);
  std::ranges::stable_sort(keyed, [&](const auto& a, const auto& b) {
    return compare(reverse.is_true() ? ">" : "<", a.first, b.first);
  });
  List ordered;
  for (auto& [key, item] : keyed) ordered.push_back(std::move(item));
  return ordered;
}

Value sort(const Value& subject, const Arguments& arguments) {
  return sorted(items_to_work_on(subject, arguments), arguments.get(0, "reverse", false),
                arguments.get(1, "case_sensitive", false), arguments.get(2, "attribute", {}));
}

Value sort_entries(const Value& subject, const Arguments& arguments) {
  return sorted(call_method(subject.dict(), "items").list(), arguments.get(2, "reverse", false),
                arguments.get(0, "case_sensitive", false),
                arguments.get(1, "by", "key") == "key" ? 0 : 1);
}

template <bool Largest>
Value extreme(const Value& subject, const Arguments& arguments) {
  return item_of(
      sorted(items_to_work_on(subject, arguments), Largest,
             arguments.get(0, "case_sensitive", false), arguments.get(1, "attribute", {})),
      0);
}

Value unique(const Value& subject, const Arguments& arguments) {
  std::set<std::string> seen;
  List kept;
  for (const Value& item : items_to_work_on(subject, arguments)) {
    const Value key = sort_key(item, arguments.get(1, "attribute", {}),
                               arguments.get(0, "case_sensitive", false));
    if (seen.insert(repr(key)).second) kept.push_back(item);
  }
  return generator(std::move(kept));
}

Value join(const Value& subject, const Arguments& arguments) {
  List parts = items_to_work_on(subject, arguments);
  for (Value& part : parts) part = as_string(at_path(part, arguments.get(1, "attribute", {})));
  return call_method(as_string(arguments.get(0, "d", "")), "join", {{Value(std::move(parts))}});
}

Value sum(const Value& subject, const Arguments& arguments) {
  Value total = arguments.get(1, "start", 0);
  if (!total.is_number()) total.fail_expecting("a number");
  for (const Value& item : items_to_work_on(subject, arguments)) {
    total = calculate("+", total, at_path(item, arguments.get(0, "attribute", {})));
  }
  return total;
}

std::string indentation(const Value& width) {
  return (width.is(Kind::String) ? width : calculate("*", " ", width)).string();
}

Value tojson(const Value& subject, const Arguments& arguments) {
  JsonStyle style{.ensure_ascii = arguments.get(0, "ensure_ascii", false).is_true(),
                  .sort_keys = arguments.get(3, "sort_keys", false).is_true()};
  if (const Value indent = arguments.get(1, "indent", {}); !indent.is(Kind::None)) {
    style.indent = indentation(indent);
    style.item_separator = ",";
  }
  if (const Value separators = arguments.get(2, "separators", {}); !separators.is(Kind::None)) {
    style.item_separator = item_of(separators, 0).string();
    style.key_separator = item_of(separators, 1).string();
  }
  return to_marked_json(subject, style);
}

Value indent(const Value& subject, const Arguments& arguments) {
  const std::string margin = indentation(arguments.get(0, "width", 4));
  const bool blank_too = arguments.get(2, "blank", false).is_true();
  text::MarkedText whole(arguments.get(1, "first", false).is_true() ? margin : "");
  const Value lines = call_method(calculate("+", subject.marked(), "\n"), "splitlines");
  for (bool first = true; const Value& line : lines.list()) {
    if (!std::exchange(first, false))
      whole.append(line.is_true() || blank_too ? "\n" + margin : "\n", false);
    check_value_size(static_cast<double>(whole.append(line.marked()).size()));
  }
  return whole;
}

Value escape(const Value& subject, const Arguments& /*arguments*/) {
  Value text = as_string(subject);
  for (const auto& [plain, entity] :
       {std::pair("&", "&amp;"), {"<", "&lt;"}, {">", "&gt;"}, {"'", "&#39;"}, {"\"", "&#34;"}}) {
    text = call_method(text, "replace", {{plain, entity}});
  }
  return text;
}

Value with_default(const Value& subject, const Arguments& arguments) {
  const bool missing = arguments.get(1, "boolean", false).is_true() ? !subject.is_true()
                                                                    : subject.is(Kind::Undefined);
  return missing ? arguments.get(0, "default_value", "") : subject;
}

template <typename Number>
Value to_number(const Value& subject, const Arguments& arguments) {
  if (subject.is(Kind::Undefined)) subject.fail_expecting("a number");
  double number = subject.is_number() ? subject.number() : NAN;
  if (subject.is(Kind::String)) {
    const std::string digits(text::strip(subject.string()));
    char* end = nullptr;
    number = std::strtod(digits.c_str(), &end);
    if (digits.empty() || *end != '\0') number = NAN;
  }
  const bool fits = std::is_integral_v<Number> ? std::abs(number) < 0x1p63 : std::isfinite(number);
  return fits ? static_cast<Number>(number) : arguments.get(0, "default", Number{});
}

Value title(const Value& subject, const Arguments& /*arguments*/) {
  const Value text = as_string(subject);
  return text.marked().respelled(in_case(text.string(), text::Case::SpacedTitle));
}

Value reverse(const Value& subject, const Arguments& /*arguments*/) {
  if (subject.is(Kind::String)) return slice_of(subject, {}, {}, -1);
  return slice_of(generator(subject.items()), {}, {}, -1);
}

const std::map<std::string_view, Filter>& filters() {
  using In = const Value&;
  using With = const Arguments&;
  constexpr Filter kLength = [](In x, With) -> Value { return length_of(x); };
  constexpr Filter kString = [](In x, With) -> Value { return as_string(x); };
  static const std::map<std::string_view, Filter> table = {
      {"abs", [](In x, With) { return x.number() < 0 ? calculate("-", 0, x) : x; }},
      {"capitalize", [](In x, With) { return call_method(as_string(x), "capitalize"); }},
      {"count", kLength},
      {"d", with_default},
      {"default", with_default},
      {"dictsort", sort_entries},
      {"e", escape},
      {"escape", escape},
      {"first", [](In x, With) { return item_of(x.items(), 0); }},
      {"float", to_number<double>},
      {"indent", indent},
      {"int", to_number<std::int64_t>},
      {"items",
       [](In x, With) {
         return generator(x.is(Kind::Undefined) ? List() : call_method(x.dict(), "items").list());
       }},
      {"join", join},
      {"last", [](In x, With) { return item_of(x.items(), -1); }},
      {"length", kLength},
      {"list", [](In x, With) -> Value { return x.items(); }},
      {"lower", [](In x, With) { return call_method(as_string(x), "lower"); }},
      {"map", map},
      {"max", extreme<true>},
      {"min", extreme<false>},
      {"reject", select<false, false>},
      {"rejectattr", select<false, true>},
      {"replace", [](In x, With with) { return call_method(as_string(x), "replace", with); }},
      {"reverse", reverse},
      {"safe", kString},
      {"select", select<true, false>},
      {"selectattr", select<true, true>},
      {"sort", sort},
      {"string", kString},
      {"sum", sum},
      {"title", title},
      {"tojson", tojson},
      {"trim", [](In x, With with) { return call_method(as_string(x), "strip", with); }},
      {"unique", unique},
      {"upper", [](In x, With) { return call_method(as_string(x), "upper"); }}};
  return table;
}

}  // namespace

Value apply_filter(const std::string& name, const Value& subject, const Arguments& arguments) {
  const auto found = filters().find(name);
  if (found == filters().end()) fail("the filter \"{:.40}\" is not supported", name);
  return found->second(subject, arguments);
}

}  // namespace chaski::jinja

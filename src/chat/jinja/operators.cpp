#include "chat/jinja/operators.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "chat/jinja/methods.h"
#include "chat/jinja/spelling.h"
#include "text/python_strings.h"
#include "text/utf8.h"

namespace chaski::jinja {
namespace {

using Kind = Value::Kind;
using text::MarkedText;

Value on_numbers(std::string_view operation, const Value& left, const Value& right) {
  const double a = left.number();
  const double b = right.number();
  if (b == 0 && (operation[0] == '/' || operation == "%")) fail("division by zero");
  double result = a / b;
  if (operation == "+") result = a + b;
  if (operation == "-") result = a - b;
  if (operation == "*") result = a * b;
  if (operation == "//") result = std::floor(a / b);
  if (operation == "%") result = a - b * std::floor(a / b);
  if (operation == "**") result = std::pow(a, b);
  const bool is_whole = operation != "/" && (operation != "**" || b >= 0);
  if (!left.is_integer() || !right.is_integer() || !is_whole) return result;
  if (std::max({std::abs(a), std::abs(b), std::abs(result)}) >= 0x1p53) {
    fail("integers of more than 53 bits are not supported");
  }
  return static_cast<std::int64_t>(result);
}

List repeated(const List& part, std::int64_t times) {
  check_value_size(1.0 * sizeof(Value) * part.size() * times);
  List whole;
  for (; times > 0 && !part.empty(); --times) whole.insert(whole.end(), part.begin(), part.end());
  return whole;
}

MarkedText repeated(const MarkedText& part, std::int64_t times) {
  check_value_size(1.0 * part.size() * times);
  MarkedText whole;
  for (; times > 0 && part.size() > 0; --times)
    check_value_size(static_cast<double>(whole.append(part).allocated_bytes()) / 2);
  return whole;
}

Value concatenated(const Value& left, const Value& right) {
  MarkedText both = left.marked();
  both.append(right.marked());
  return both;
}

bool contains(const Value& whole, const Value& part) {
  if (whole.is(Kind::Undefined)) return false;
  if (whole.is(Kind::Dict)) return whole.dict().find(part) != nullptr;
  if (whole.is(Kind::String)) {
    return text::find_in(whole.string(), part.string()) != std::string::npos;
  }
  return std::ranges::find(whole.list(), part) != whole.list().end();
}

bool is_less(const Value& left, const Value& right) {
  if (left.is(Kind::String)) return left.string() < right.string();
  if (!left.is(Kind::List)) return left.number() < right.number();
  const auto [own, theirs] = std::ranges::mismatch(left.list(), right.list());
  return theirs != right.list().end() && (own == left.list().end() || is_less(*own, *theirs));
}

/// Visits the indices that a slice takes from a sequence of `size` items.
void for_each_in_slice(std::int64_t size, const Value& start, const Value& stop, std::int64_t step,
                       const auto& visit) {
  const std::int64_t lowest = step > 0 ? 0 : -1;
  const auto bound = [&](const Value& given, std::int64_t usual) {
    if (given.is(Kind::None)) return usual;
    return std::clamp(given.integer() + (given.integer() < 0 ? size : 0), lowest, size + lowest);
  };
  step = std::clamp(step, -size - 1, size + 1);
  const std::int64_t end = bound(stop, step > 0 ? size : -1);
  for (auto i = bound(start, step > 0 ? 0 : size - 1); step > 0 ? i < end : i > end; i += step) {
    visit(i);
  }
}

}  // namespace

Value calculate(std::string_view operation, const Value& left, const Value& right) {
  if (operation == "~") return concatenated(as_string(left), as_string(right));
  if (operation == "+" && left.is(Kind::String)) return concatenated(left, right);
  if (operation == "+" && left.is(Kind::List)) {
    List both = left.list();
    both.insert(both.end(), right.list().begin(), right.list().end());
    return {std::move(both), left.sequence()};
  }
  if (operation == "*" && left.is(Kind::String)) return repeated(left.marked(), right.integer());
  if (operation == "*" && left.is(Kind::List)) return repeated(left.list(), right.integer());
  if (operation == "*" && left.is_integer() && !right.is_number())
    return calculate("*", right, left);
  if (operation == "%" && left.is(Kind::String)) fail("formatting with % is not supported");
  return on_numbers(operation, left, right);
}

bool compare(std::string_view operation, const Value& left, const Value& right) {
  if (operation == "==") return left == right;
  if (operation == "!=") return left != right;
  if (operation.ends_with("in")) return contains(right, left) == (operation == "in");
  const bool strictly = operation[0] == '<' ? is_less(left, right) : is_less(right, left);
  return strictly || (operation.size() == 2 && left == right);
}

Value attribute_of(const Value& object, const std::string& name) {
  if (object.is(Kind::Undefined)) object.fail_expecting("an object");
  if (object.is(Kind::Namespace)) return object.attributes().get(name);
  if (auto method = method_of(object, name)) return *std::move(method);
  return object.is(Kind::Dict) ? object.dict().get(name) : Value::undefined(name);
}

Value item_of(const Value& object, const Value& key) {
  if (object.is(Kind::Dict)) {
    if (const Value* found = object.dict().find(key)) return *found;
  } else if (key.is_integer() && (object.is(Kind::List) || object.is(Kind::String))) {
    const std::int64_t size = static_cast<std::int64_t>(length_of(object));
    const std::int64_t index = key.integer() + (key.integer() < 0 ? size : 0);
    if (index >= 0 && index < size) {
      return object.is(Kind::List) ? object.list()[index] : slice_of(object, index, index + 1, {});
    }
  }
  return attribute_of(object, str(key));
}

Value slice_of(const Value& object, const Value& start, const Value& stop, const Value& step) {
  const std::int64_t stride = step.is(Kind::None) ? 1 : step.integer();
  if (stride == 0) fail("a slice's step cannot be zero");
  if (!object.is(Kind::String)) {
    List part;
    for_each_in_slice(std::ssize(object.list()), start, stop, stride,
                      [&](std::int64_t index) { part.push_back(object.list()[index]); });
    return {std::move(part), object.sequence()};
  }
  const std::string_view whole = object.string();
  const auto size = static_cast<std::int64_t>(length_of(object));
  MarkedText part;
  std::int64_t character = 0;
  std::size_t offset = 0;
  for_each_in_slice(size, start, stop, stride, [&](std::int64_t index) {
    for (; character < index; ++character) offset += text::character_length(whole[offset]);
    for (; character > index; --character) offset = text::character_before(whole, offset);
    part.append_part(object.marked(), whole.substr(offset, text::character_length(whole[offset])));
  });
  return part;
}

std::size_t length_of(const Value& value) {
  if (value.is(Kind::Undefined)) return 0;
  if (value.is(Kind::String)) return text::count_characters(value.string());
  if (value.sequence() == Value::Sequence::Generator) fail("a generator has no length; add |list");
  return value.is(Kind::Dict) ? value.dict().size() : value.list().size();
}

}  // namespace chaski::jinja

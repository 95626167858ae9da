#include "base/error.h"
#include "chat/jinja/filters.h"
#include "chat/jinja/operators.h"

namespace chaski::jinja {

bool apply_test(const std::string& name, const Value& subject, const Arguments& arguments) {
  using Kind = Value::Kind;
  static const std::map<std::string_view, Kind> kinds = {
      {"undefined", Kind::Undefined}, {"none", Kind::None},        {"boolean", Kind::Bool},
      {"integer", Kind::Int},         {"float", Kind::Float},      {"string", Kind::String},
      {"mapping", Kind::Dict},        {"callable", Kind::Function}};
  static const std::map<std::string_view, std::string_view> comparisons = {
      {"eq", "=="}, {"equalto", "=="}, {"==", "=="},      {"ne", "!="},
      {"!=", "!="}, {"lt", "<"},       {"lessthan", "<"}, {"<", "<"},
      {"le", "<="}, {"<=", "<="},      {"gt", ">"},       {"greaterthan", ">"},
      {">", ">"},   {"ge", ">="},      {">=", ">="},      {"in", "in"}};
  const auto other = [&] { return arguments.require(0, "other"); };

  if (kinds.contains(name)) return subject.is(kinds.at(name));
  if (comparisons.contains(name)) return compare(comparisons.at(name), subject, other());
  if (name == "defined") return !subject.is(Kind::Undefined);
  if (name == "number") return subject.is_number();
  if (name == "true" || name == "false") {
    return subject.is(Kind::Bool) && subject.is_true() == (name == "true");
  }
  if (name == "iterable" || name == "sequence") {
    if (subject.sequence() == Value::Sequence::Generator) return name == "iterable";
    return subject.is(Kind::Undefined) || subject.is(Kind::String) || subject.is(Kind::List) ||
           subject.is(Kind::Dict);
  }
  if (name == "odd" || name == "even") return calculate("%", subject, 2) == (name == "odd");
  if (name == "divisibleby") return calculate("%", subject, other()) == 0;
  if (name == "sameas") return subject.kind() == other().kind() && subject == other();
  fail("the test \"{:.40}\" is not supported", name);
}

}  // namespace chaski::jinja

#include "grammar/reply_check.h"

#include <algorithm>
#include <memory>

#include "base/error.h"
#include "base/json.h"
#include "grammar/grammar.h"
#include "grammar/schema/validator.h"
#include "reply/parser.h"

namespace chaski::grammar {
namespace {

std::optional<std::string> miss_in(std::string_view json, const SchemaDocument& document) {
  try {
    parse_json(json, "it");
    return Validator(document).find_miss(Schema::parse(json), document.root());
  } catch (const Error& error) {
    return error.what();
  }
}

/// A call under a schema that cannot be read need only be an object.
std::optional<std::string> miss_in_call(std::string_view arguments, std::string_view parameters) {
  try {
    return miss_in(arguments,
                   SchemaDocument(parameters.size() > kMaxSourceBytes ? kAnyObject : parameters));
  } catch (const Error&) {
    return miss_in(arguments, SchemaDocument(kAnyObject));
  }
}

}  // namespace

std::optional<std::string> find_miss(const StructuredOutput& format, std::string_view reply) {
  using Piece = reply::Event::Kind;
  const StructuredOutput::Tool* called = nullptr;
  std::string answer;
  for (const auto& [kind, text] :
       reply::Parser(std::make_shared<reply::Layout>(format)).push(reply, true)) {
    if (kind == Piece::Text) answer += text;
    if (kind == Piece::Call)
      called = &*std::ranges::find(format.tools, text, &StructuredOutput::Tool::name);
    if (kind != Piece::Arguments || called == nullptr) continue;
    if (const auto miss = miss_in_call(text, called->parameters))
      return fmt::format("the call of {:.100} does not pass its schema: {}", called->name, *miss);
  }
  if (called != nullptr || !format.json_schema) return std::nullopt;
  const auto miss = miss_in(answer, SchemaDocument(*format.json_schema));
  return miss ? "the reply does not pass its schema: " + *miss : miss;
}

}  // namespace chaski::grammar

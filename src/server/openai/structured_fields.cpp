#include "server/openai/structured_fields.h"

#include "base/error.h"
#include "chat/jinja/spelling.h"

namespace chaski::server::openai {
namespace {

using jinja::Value;

/// It is read again, because a reply has its keys in the order in which the schema lists them.
Value as_sent(const Body& body, std::initializer_list<const char*> path) {
  const jinja::Budget budget(jinja::Limits::for_input(body.text().size()));
  const std::string_view member = *path.begin();
  Value value = jinja::members_from_json(body.text(), {&member, 1}).value();
  for (const char* key : path)
    value = value.is(Value::Kind::Dict) ? value.dict().get(key) : Value();
  return value;
}

std::string schema_text(const Value& schema) {
  return schema.is(Value::Kind::String) ? schema.string() : to_json(schema);
}

std::vector<std::string> choices_in(const char* field, std::vector<std::string> choices) {
  if (choices.empty()) fail_field(field, "is empty");
  return choices;
}

void add_response_format(Body& body, std::vector<StructuredOutput>& formats) {
  const std::optional<Fields> given = body.child("response_format");
  if (!given || given->keys().empty()) return;
  const auto type = given->require<std::string>("type");
  if (type.empty() || type == "text") return;
  if (type == "json_object") return formats.push_back(StructuredOutput::json_object());
  if (type != "json_schema")
    fail_field("response_format.type", "should be text, json_object or json_schema");
  const Value schema = as_sent(body, {"response_format", "json_schema", "schema"});
  if (schema.is_absent()) fail_field("response_format.json_schema.schema", "is missing");
  formats.push_back({schema_text(schema)});
}

void add_structured_outputs(Body& body, std::vector<StructuredOutput>& formats) {
  const std::optional<Fields> given = body.child("structured_outputs");
  for (const std::string& key : given ? given->keys() : std::vector<std::string>()) {
    if (!given->has(key)) continue;
    if (key == "json") {
      formats.push_back({schema_text(as_sent(body, {"structured_outputs", "json"}))});
    } else if (key == "regex") {
      formats.push_back({.regex = given->require<std::string>(key)});
    } else if (key == "choice") {
      formats.push_back({.choice = choices_in("structured_outputs.choice",
                                              given->require<std::vector<std::string>>(key))});
    } else if (given->is_set(key)) {
      if (key != "json_object")
        fail_field("structured_outputs", "has \"{:.40}\", which is not supported", key);
      formats.push_back(StructuredOutput::json_object());
    }
  }
}

}  // namespace

StructuredOutput read_structured_output(Body& body) {
  std::vector<StructuredOutput> formats;
  add_response_format(body, formats);
  add_structured_outputs(body, formats);
  for (const char* key : {"guided_json", "json_schema"}) {
    if (!body.raw(key).is_null()) formats.push_back({schema_text(as_sent(body, {key}))});
  }
  if (auto regex = body.find<std::string>("guided_regex"))
    formats.push_back({.regex = std::move(regex)});
  if (const auto choices = body.find<std::vector<std::string>>("guided_choice"))
    formats.push_back({.choice = choices_in("guided_choice", *choices)});
  if (formats.size() > 1)
    fail_field("response_format",
               "and vLLM's fields for structured output may ask for only one form");
  return formats.empty() ? StructuredOutput() : formats[0];
}

void read_required_tools(Body& body, const Value& tools, StructuredOutput& format) {
  const Json& choice = body.raw("tool_choice");
  if (choice.is_null() || choice == "auto" || choice == "none") return;
  const Json::json_pointer path("/function/name");
  const Json wanted = choice.contains(path) ? choice.at(path) : Json();
  if (choice != "required" && !wanted.is_string())
    fail_field("tool_choice", "should be none, auto or required, or name a function");
  if (!tools.is_true()) fail_field("tool_choice", "needs tools");

  // As with OpenAI, a call takes the place of the formatted reply.
  format = {.parallel_tool_calls = wanted.is_null() && body.get("parallel_tool_calls", true)};
  for (const Value& tool : tools.list()) {
    const Value function = tool.dict().get("function");
    const std::string name = function.dict().get("name").string();
    if (!wanted.is_null() && wanted != name) continue;
    const Value given = function.dict().get("parameters");
    jinja::Dict parameters;
    if (given.is(Value::Kind::Dict)) parameters = given.dict();
    if (!given.is_true()) parameters.set("properties", jinja::Dict());
    parameters.set("type", "object");
    format.tools.push_back({name, to_json(Value(parameters))});
  }
  if (format.tools.empty())
    fail_field("tool_choice", "names {:.100}, which is not among the tools", wanted.dump());
}

}  // namespace chaski::server::openai

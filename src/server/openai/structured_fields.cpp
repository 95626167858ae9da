#include "server/openai/structured_fields.h"

#include <fmt/ranges.h>

#include "base/error.h"
#include "chat/jinja/spelling.h"

namespace chaski::server::openai {
namespace {

using jinja::Value;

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
  const Value schema = body.as_sent({"response_format", "json_schema", "schema"});
  if (schema.is_absent()) fail_field("response_format.json_schema.schema", "is missing");
  formats.push_back({schema_text(schema)});
}

void add_structured_outputs(Body& body, std::vector<StructuredOutput>& formats) {
  const std::optional<Fields> given = body.child("structured_outputs");
  for (const std::string& key : given ? given->keys() : std::vector<std::string>()) {
    if (!given->has(key)) continue;
    if (key == "json") {
      formats.push_back({schema_text(body.as_sent({"structured_outputs", "json"}))});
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
    if (!body.raw(key).is_null()) formats.push_back({schema_text(body.as_sent({key}))});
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

StructuredOutput read_json_format(Body& body, std::initializer_list<const char*> path) {
  const Value format = body.as_sent(path);
  if (format.is_absent()) return {};
  const std::string field = fmt::format("{}", fmt::join(path, "."));
  const Value type = format.is(Value::Kind::Dict) ? format.dict().get("type") : Value();
  if (type == "text") return {};
  if (type == "json_object") return StructuredOutput::json_object();
  if (type != "json_schema")
    fail_field(field + ".type", "should be text, json_object or json_schema");
  if (format.dict().get("schema").is_absent()) fail_field(field + ".schema", "is missing");
  return {schema_text(format.dict().get("schema"))};
}

ToolChoice read_tool_choice(Body& body) {
  ToolChoice choice{.allows_several = body.get("parallel_tool_calls", true)};
  const auto read_mode = [&](const Json& mode) {
    if (mode == "none") choice.mode = ToolChoice::Mode::None;
    if (mode == "required") choice.mode = ToolChoice::Mode::Required;
    if (choice.mode == ToolChoice::Mode::Auto && !mode.is_null() && mode != "auto")
      fail_field("tool_choice", "should be none, auto or required, or name functions");
  };
  // Chat completions nest what the Responses API has flat.
  const auto flat = [](const Json* object, const char* key) {
    return object->contains(key) ? &(*object)[key] : object;
  };
  const auto name_in = [&](const Json& tool) {
    const Json& function = *flat(&tool, "function");
    if (!function.contains("name") || !function["name"].is_string())
      fail_field("tool_choice", "should be none, auto or required, or name functions");
    return function["name"].get<std::string>();
  };
  const Json& given = body.raw("tool_choice");
  if (!given.is_object()) {
    read_mode(given);
  } else if (given.value("type", Json()) == "allowed_tools") {
    const Json& allowed = *flat(&given, "allowed_tools");
    if (!allowed.contains("tools")) fail_field("tool_choice", "should list its tools");
    read_mode(allowed.value("mode", Json()));
    choice.names.emplace();
    for (const Json& tool : allowed["tools"]) choice.names->insert(name_in(tool));
  } else {
    choice = {ToolChoice::Mode::Required, std::set{name_in(given)}, false};
  }
  return choice;
}

}  // namespace chaski::server::openai

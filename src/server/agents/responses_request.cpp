#include "server/agents/responses_request.h"

#include <map>
#include <set>

#include "chat/jinja/spelling.h"
#include "server/agents/message_list.h"
#include "server/random_name.h"
#include "server/refusal.h"

namespace chaski::server::agents {
namespace {

/// The responses that a request names, by their ids.
using Earlier = std::map<std::string, std::shared_ptr<const ResponseStore::Stored>>;

std::string response_id_in(const std::string& item_id) {
  const std::size_t start = item_id.find('_') + 1;
  return std::string(kResponsePrefix) + item_id.substr(start, kIdSize);
}

bool is_reference(const Json& item) {
  if (!item.contains("id") || !item["id"].is_string()) return false;
  const Json type = item.value("type", Json());
  return type == "item_reference" || (type.is_null() && !item.contains("role"));
}

Earlier earlier_responses(const ServedModel& model, openai::Body& body) {
  std::set<std::string> ids;
  if (const auto previous = body.find<std::string>("previous_response_id")) ids.insert(*previous);
  for (const Json& item : body.raw("input")) {
    if (is_reference(item)) ids.insert(response_id_in(item["id"].get<std::string>()));
  }
  Earlier earlier;
  for (const std::string& id : ids) earlier[id] = stored_response(model, body.sender(), id);
  return earlier;
}

jinja::List output_of(const ResponseStore::Stored& stored) {
  constexpr std::string_view kOutput = "output";
  return jinja::members_from_json(stored.response, {&kOutput, 1}).value().get(kOutput).list();
}

std::string text_of_parts(const SentValue& content) {
  if (content.is_text()) return content.text();
  std::string text;
  content.for_each([&](const SentValue& part) {
    const std::string type = part["type"].text();
    if (type != "refusal" && !type.ends_with("text")) part.refuse_type("parts of text");
    append_part(text, part[type == "refusal" ? "refusal" : "text"].text());
  });
  return text;
}

void add_item(const SentValue& item, MessageList& list) {
  const std::string type = item["type"].text_or("message");
  if (type == "function_call")
    return list.add_call(function_call(item["call_id"].text_or(""), item, "arguments"));
  if (type == "function_call_output")
    return list.add_result(item["call_id"].text_or(""), text_of_parts(item["output"]));
  if (type == "reasoning")
    return list.add_reasoning(
        text_of_parts(item[item["content"].value().is_true() ? "content" : "summary"]));
  if (type != "message")
    item.refuse_type("messages, reasoning, and calls of functions with their outputs");
  const std::string role = item["role"].text();
  if (role == "assistant") return list.add_text(text_of_parts(item["content"]));
  if (role != "user" && role != "system" && role != "developer")
    fail_field(item["role"].field(), "should be user, assistant, system or developer");
  list.add(role, text_of_parts(item["content"]));
}

/// Adds the earlier items and the request's own to `list`, and returns them all.
jinja::List add_items(openai::Body& body, const Earlier& earlier, MessageList& list) {
  jinja::List items;
  const auto add = [&](const SentValue& item) {
    add_item(item, list);
    items.push_back(item.value());
  };
  std::map<std::string, jinja::Value> by_id;
  for (const auto& [id, stored] : earlier) {
    for (const jinja::Value& item : output_of(*stored))
      by_id[item.dict().get("id").string()] = item;
  }
  if (const auto previous = body.find<std::string>("previous_response_id")) {
    const ResponseStore::Stored& stored = *earlier.at(*previous);
    SentValue(jinja::from_json(stored.input).value(), "previous_response_id").for_each(add);
    SentValue(output_of(stored), "previous_response_id").for_each(add);
  }
  const SentValue input(body.as_sent({"input"}), "input");
  if (input.is_text()) {
    add({jinja::Dict{{"role", "user"}, {"content", input.value()}}, "input"});
    return items;
  }
  std::size_t index = 0;
  input.for_each([&](const SentValue& item) {
    if (!is_reference(body.raw("input")[index++])) return add(item);
    // Each is taken once, or a short request could stand for a text of any size.
    const auto found = by_id.extract(item["id"].text());
    if (!found)
      fail_field(item["id"].field(), "names no stored item, or one that was named before");
    add({found.mapped(), item.field()});
  });
  return items;
}

}  // namespace

std::string item_id(std::string_view kind, std::string_view response_id, std::size_t index) {
  return fmt::format("{}_{}{}", kind, response_id.substr(kResponsePrefix.size()), index);
}

std::shared_ptr<const ResponseStore::Stored> stored_response(const ServedModel& model,
                                                             const engine::Sender& sender,
                                                             const std::string& id) {
  if (auto stored = model.responses.find({sender.cache_scope, id})) return stored;
  throw Refusal(404, fmt::format("the response \"{:.100}\" was not found; this server keeps only "
                                 "the latest, so send the whole conversation as the input",
                                 id));
}

ResponsesInput read_responses_input(const ServedModel& model, openai::Body& body) {
  const Earlier earlier = earlier_responses(model, body);
  ResponsesInput input;
  openai::ChatSource source{.field = "input"};
  for (const auto& [id, stored] : earlier) source.stored_bytes += stored->size();
  source.translate = [&] {
    MessageList list;
    if (const auto instructions = body.get<std::string>("instructions", ""); !instructions.empty())
      list.add("system", instructions);
    const jinja::List items = add_items(body, earlier, list);
    if (items.empty()) fail_field("input", "should be a text, or a list of at least one item");
    if (body.get("store", true)) input.items = jinja::to_json(items);
    jinja::List tools;
    SentValue(body.as_sent({"tools"}), "tools").for_each([&](const SentValue& tool) {
      if (tool["type"].text() != "function") tool.refuse_type("functions");
      tools.push_back(function_tool(tool, "parameters"));
    });
    return jinja::Dict{{"messages", list.take()},
                       {"tools", tools},
                       {"reasoning_effort", body.as_sent({"reasoning", "effort"})}};
  };
  input.chat = openai::read_chat(model, body, true, source);
  return input;
}

}  // namespace chaski::server::agents

#include "server/agents/messages_request.h"

#include "server/agents/message_list.h"

namespace chaski::server::agents {
namespace {

std::string text_of_blocks(const SentValue& content);

std::string text_of_block(const SentValue& block) {
  const std::string type = block["type"].text();
  if (type == "text") return block["text"].text();
  if (type == "tool_reference") return block["tool_name"].text();
  if (type == "search_result")
    return block["title"].text_or("") + "\n" + text_of_blocks(block["content"]);
  if (type != "document")
    block.refuse_type("text, documents of text, thinking and the client's tools");
  const SentValue source = block["source"];
  const std::string kind = source["type"].text();
  if (kind != "text" && kind != "content") source.refuse_type("documents of text");
  std::string text = block["title"].text_or("");
  append_part(text, block["context"].text_or(""));
  append_part(text, kind == "text" ? source["data"].text() : text_of_blocks(source["content"]));
  return text;
}

std::string text_of_blocks(const SentValue& content) {
  if (content.is_text()) return content.text();
  std::string text;
  content.for_each([&](const SentValue& block) {
    const std::string part = text_of_block(block);
    // Claude Code starts with a block that differs in each request, and would defeat the cache.
    if (content.field() != "system" || !part.starts_with("x-anthropic-billing-header:"))
      append_part(text, part);
  });
  return text;
}

void add_assistant_blocks(const SentValue& content, MessageList& list) {
  if (content.is_text()) return list.add_text(content.text());
  content.for_each([&](const SentValue& block) {
    const std::string type = block["type"].text();
    if (type == "thinking") {
      list.add_reasoning(block["thinking"].text_or(""));
    } else if (type == "tool_use") {
      list.add_call(function_call(block["id"].text_or(""), block, "input"));
    } else if (type != "redacted_thinking") {
      list.add_text(text_of_block(block));
    }
  });
}

/// The results come first, wherever they stand among the blocks, so that they follow their calls.
void add_user_blocks(const SentValue& content, MessageList& list) {
  if (content.is_text()) return list.add("user", content.text());
  std::string text;
  bool has_results = false;
  content.for_each([&](const SentValue& block) {
    if (block["type"].text() != "tool_result") return append_part(text, text_of_block(block));
    has_results = true;
    list.add_result(
        block["tool_use_id"].text_or(""),
        (block["is_error"].value().is_true() ? "Error: " : "") + text_of_blocks(block["content"]));
  });
  if (!has_results || !text.empty()) list.add("user", text);
}

jinja::Dict messages_as_chat(openai::Body& body) {
  const auto sent = [&](const char* key) { return SentValue(body.as_sent({key}), key); };
  if (body.raw("messages").empty())
    fail_field("messages", "should be a list of at least one message");
  MessageList list;
  if (const std::string system = text_of_blocks(sent("system")); !system.empty())
    list.add("system", system);
  sent("messages").for_each([&](const SentValue& message) {
    const std::string role = message["role"].text();
    if (message["content"].is_absent()) fail_field(message["content"].field(), "is missing");
    if (role == "assistant") return add_assistant_blocks(message["content"], list);
    if (role == "user") return add_user_blocks(message["content"], list);
    if (role != "system") fail_field(message["role"].field(), "should be user or assistant");
    list.add(role, text_of_blocks(message["content"]));
  });
  jinja::List tools;
  sent("tools").for_each([&](const SentValue& tool) {
    if (tool["type"].text_or("custom") != "custom") tool.refuse_type("tools with an input_schema");
    tools.push_back(function_tool(tool, "input_schema"));
  });
  const bool continues = list.ends_with_reply_text();
  jinja::Dict fields = {
      {"messages", list.take()}, {"tools", tools}, {"continue_final_message", continues}};
  if (const jinja::Value effort = body.as_sent({"output_config", "effort"});
      effort.is_true() && asks_for_thinking(body))
    fields.set("reasoning_effort", effort == "low" || effort == "medium" ? effort : "high");
  return fields;
}

}  // namespace

bool asks_for_thinking(openai::Body& body) {
  const std::optional<Fields> thinking = body.child("thinking");
  return thinking && thinking->require<std::string>("type") != "disabled";
}

openai::ChatRequest read_messages(const ServedModel& model, openai::Body& body, bool must_fit) {
  body.allow_only("mcp_servers", Json::array());
  for (const char* key : {"container", "compaction"}) body.allow_only(key);
  if (!body.raw("thread").is_null())
    fail_field("thread", "is not supported; send the whole conversation without it");
  // The prefix cache needs no marks, and nothing is ever cut from a conversation.
  body.accept({"cache_control", "context_management", "inference_geo", "speed"});
  return openai::read_chat(
      model, body, must_fit,
      {.translate = [&] { return messages_as_chat(body); }, .thinks = asks_for_thinking(body)});
}

openai::ToolChoice read_anthropic_tool_choice(openai::Body& body) {
  using Mode = openai::ToolChoice::Mode;
  const std::optional<Fields> given = body.child("tool_choice");
  if (!given) return {};
  const auto type = given->require<std::string>("type");
  if (type == "tool") return {Mode::Required, std::set{given->require<std::string>("name")}, false};
  if (type != "auto" && type != "any" && type != "none")
    fail_field("tool_choice.type", "should be auto, any, tool or none");
  return {.mode = type == "auto"  ? Mode::Auto
                  : type == "any" ? Mode::Required
                                  : Mode::None,
          .allows_several = !given->get("disable_parallel_tool_use", false)};
}

}  // namespace chaski::server::agents

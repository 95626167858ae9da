#include <map>

#include "base/error.h"
#include "base/json_text.h"
#include "server/agents/block_generation.h"
#include "server/agents/messages_request.h"
#include "server/agents/routes.h"
#include "server/openai/request_fields.h"
#include "server/openai/structured_fields.h"
#include "server/random_name.h"
#include "server/refusal.h"

namespace chaski::server::agents {
namespace {

// Clients drop a block of thinking that has no signature. Nothing checks this one.
constexpr std::string_view kSignature = "chaski";

class Message final : public BlockGeneration {
 public:
  Message(const ServedModel& model, openai::Body& body, const Request& request)
      : BlockGeneration(model, body, request) {
    if (!asks_for_thinking(body)) hide_reasoning();
  }

 private:
  void write_start(HttpResponse& response) override {
    Json message = envelope();
    message.update(
        {{"content", Json::array()}, {"stop_reason", nullptr}, {"stop_sequence", nullptr}});
    response.append(named_event({{"type", "message_start"}, {"message", message}}));
  }

  void write_opening(HttpResponse& response) override {
    write_for_block("content_block_start", "content_block", json_of(blocks().back()), response);
  }

  void write_piece(const std::string& text, HttpResponse& response) override {
    const reply::Event::Kind kind = blocks().back().kind;
    const Json delta = kind == reply::Event::Kind::Text
                           ? Json{{"type", "text_delta"}, {"text", text}}
                       : kind == reply::Event::Kind::Reasoning
                           ? Json{{"type", "thinking_delta"}, {"thinking", text}}
                           : Json{{"type", "input_json_delta"}, {"partial_json", text}};
    write_for_block("content_block_delta", "delta", delta, response);
  }

  void write_closing(HttpResponse& response) override {
    if (blocks().back().kind == reply::Event::Kind::Reasoning) {
      write_for_block("content_block_delta", "delta",
                      {{"type", "signature_delta"}, {"signature", kSignature}}, response);
    }
    response.append(named_event({{"type", "content_block_stop"}, {"index", blocks().size() - 1}}));
  }

  void write_end(HttpResponse& response) override {
    if (streams()) {
      response.append(
          named_event({{"type", "message_delta"}, {"delta", stop()}, {"usage", usage()}}));
      response.append(named_event({{"type", "message_stop"}}));
      return;
    }
    Json message = envelope();
    message.update(stop());
    response.append(open_json_object(message) + R"(,"content":[)");
    for (const Block& block : blocks()) {
      if (&block != blocks().data()) response.append(",");
      response.append(whole_text_of(block));
    }
    response.append("]}");
  }

  void write_failure(const std::exception& error, HttpResponse& response) override {
    response.append(named_event(anthropic_error_body(error)));
  }

  void write_for_block(const char* type, const char* key, const Json& value,
                       HttpResponse& response) const {
    response.append(named_event({{"type", type}, {"index", blocks().size() - 1}, {key, value}}));
  }

  /// A call has no input yet.
  static Json json_of(const Block& block) {
    if (block.kind == reply::Event::Kind::Text) return {{"type", "text"}, {"text", block.text}};
    if (block.kind == reply::Event::Kind::Reasoning)
      return {{"type", "thinking"},
              {"thinking", block.text},
              {"signature", block.text.empty() ? "" : kSignature}};
    return {{"type", "tool_use"},
            {"id", "toolu_" + block.call_id},
            {"name", block.name},
            {"input", Json::object()}};
  }

  /// The arguments keep the order of their keys. Those that were cut short are left out.
  static std::string whole_text_of(const Block& block) {
    Json json = json_of(block);
    if (block.kind != reply::Event::Kind::Call || !Json::accept(block.text)) return json_text(json);
    json.erase("input");
    return open_json_object(json) + R"(,"input":)" + block.text + "}";
  }

  Json envelope() const {
    return {{"id", id_},
            {"type", "message"},
            {"role", "assistant"},
            {"model", model_name()},
            {"usage", usage()}};
  }

  Json stop() const {
    const std::map<Ending, const char*> reasons = {{Ending::Turn, "end_turn"},
                                                   {Ending::Calls, "tool_use"},
                                                   {Ending::StopString, "stop_sequence"},
                                                   {Ending::Length, "max_tokens"}};
    const bool has_string = outcome().ending == Ending::StopString;
    return {{"stop_reason", reasons.at(outcome().ending)},
            {"stop_sequence", has_string ? Json(outcome().stop_string) : Json()}};
  }

  Json usage() const {
    const std::size_t cached = std::min(outcome().cached_tokens, outcome().prompt_tokens);
    return {{"input_tokens", outcome().prompt_tokens - cached},
            {"cache_creation_input_tokens", 0},
            {"cache_read_input_tokens", cached},
            {"output_tokens", outcome().reply_tokens}};
  }

  const std::string id_ = "msg_" + random_name(kIdSize);
};

}  // namespace

Answer create_message(const ServedModel& model, const HttpRequest& http) {
  openai::Body body(model, http);
  Request request = openai::read_request(model, body);
  SamplingParams& sampling = request.sampling;
  sampling.max_tokens = openai::read_max_tokens(body, "max_tokens");
  for (std::string& stop : body.get<std::vector<std::string>>("stop_sequences", {})) {
    if (!stop.empty()) sampling.stop.push_back(std::move(stop));
  }
  StructuredOutput& format = sampling.structured_output;
  if (StructuredOutput own = openai::read_json_format(body, {"output_config", "format"});
      own.has_form())
    format = std::move(own);
  if (StructuredOutput own = openai::read_json_format(body, {"output_format"}); own.has_form())
    format = std::move(own);

  openai::ChatRequest chat = read_messages(model, body, true);
  request.prompt = std::move(chat.prompt.tokens);
  // Clients know these words, and shorten their conversation when they see them.
  if (const int context = model.engine.info().max_model_len; std::ssize(request.prompt) >= context)
    fail("prompt is too long: {} tokens > {} maximum", request.prompt.size(), context - 1);
  openai::add_reasoning_and_calls(model, chat, read_anthropic_tool_choice(body), format);
  auto generation = std::make_shared<Message>(model, body, request);
  body.warn_of_unknown();
  return BlockGeneration::start(std::move(generation), std::move(request));
}

Answer count_message_tokens(const ServedModel& model, const HttpRequest& http) {
  openai::Body body(model, http);
  return {
      json_response({{"input_tokens", read_messages(model, body, false).prompt.tokens.size()}})};
}

Json anthropic_error_body(const std::exception& error) {
  const int status = status_of(error);
  const std::map<int, const char*> types = {
      {401, "authentication_error"}, {403, "permission_error"}, {404, "not_found_error"},
      {413, "request_too_large"},    {429, "rate_limit_error"}, {500, "api_error"},
      {503, "overloaded_error"}};
  Json cause = {{"type", types.contains(status) ? types.at(status) : "invalid_request_error"},
                {"message", error.what()}};
  // With this code, Anthropic's clients send the whole conversation from then on.
  if (const auto* in_field = dynamic_cast<const FieldError*>(&error);
      in_field != nullptr && in_field->field() == "thread")
    cause["details"] = {{"error_code", "thread_unsupported_request"}};
  return {{"type", "error"}, {"error", cause}};
}

}  // namespace chaski::server::agents

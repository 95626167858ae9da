#include <algorithm>
#include <ctime>

#include "base/error.h"
#include "base/json_text.h"
#include "server/agents/block_generation.h"
#include "server/agents/responses_request.h"
#include "server/agents/routes.h"
#include "server/openai/request_fields.h"
#include "server/openai/routes.h"
#include "server/openai/structured_fields.h"
#include "server/random_name.h"
#include "server/refusal.h"

namespace chaski::server::agents {
namespace {

/// The members of a response that repeat its request.
Json settings_in(openai::Body& body, const SamplingParams& sampling) {
  Json settings = {{"instructions", nullptr},
                   {"max_output_tokens", nullptr},
                   {"metadata", Json::object()},
                   {"parallel_tool_calls", true},
                   {"previous_response_id", nullptr},
                   {"reasoning", nullptr},
                   {"store", true},
                   {"temperature", sampling.temperature},
                   {"text", {{"format", {{"type", "text"}}}}},
                   {"tool_choice", "auto"},
                   {"tools", Json::array()},
                   {"top_p", sampling.top_p}};
  for (const auto& [key, value] : settings.items()) {
    if (!body.raw(key).is_null()) value = body.raw(key);
  }
  return settings;
}

class Response final : public BlockGeneration {
 public:
  Response(const ServedModel& model, openai::Body& body, const Request& request, std::string items)
      : BlockGeneration(model, body, request), items_(std::move(items)) {
    Json settings = settings_in(body, request.sampling);
    settings.update({{"id", id_},
                     {"object", "response"},
                     {"created_at", std::time(nullptr)},
                     {"model", model_name()},
                     {"truncation", "disabled"}});
    settings_ = open_json_object(settings);
  }

 private:
  void write_start(HttpResponse& response) override {
    const std::string text = text_of("in_progress", Json::array(), nullptr, nullptr);
    write_response_event("response.created", text, response);
    write_response_event("response.in_progress", text, response);
  }

  void write_opening(HttpResponse& response) override {
    const std::size_t index = blocks().size() - 1;
    Json item = item_at(index, "in_progress");
    if (is_call()) return write("output_item.added", {{"item", item}}, response);
    const Json part = item["content"][0];
    item["content"].clear();
    write("output_item.added", {{"item", item}}, response);
    write_for_item("content_part.added", {{"part", part}}, response);
  }

  void write_piece(const std::string& text, HttpResponse& response) override {
    write_for_item(text_kind() + ".delta", with_scores({{"delta", text}}), response);
  }

  void write_closing(HttpResponse& response) override {
    const Block& block = blocks().back();
    const Json item = item_at(blocks().size() - 1, is_cut() ? "incomplete" : "completed");
    if (is_call()) {
      write_for_item(text_kind() + ".done", {{"name", block.name}, {"arguments", block.text}},
                     response);
    } else {
      write_for_item(text_kind() + ".done", with_scores({{"text", block.text}}), response);
      write_for_item("content_part.done", {{"part", item["content"][0]}}, response);
    }
    write("output_item.done", {{"item", item}}, response);
  }

  void write_end(HttpResponse& response) override {
    Json output = Json::array();
    for (std::size_t index = 0; index < blocks().size(); ++index)
      output.push_back(
          item_at(index, is_cut() && index + 1 == blocks().size() ? "incomplete" : "completed"));
    const std::string status = is_cut() ? "incomplete" : "completed";
    const std::string text = text_of(status, output, usage(), nullptr);
    if (!items_.empty())
      model().responses.keep({sender().cache_scope, id_}, {std::move(items_), text});
    if (!streams()) return response.append(text);
    write_response_event("response." + status, text, response);
  }

  void write_failure(const std::exception& error, HttpResponse& response) override {
    const char* code = status_of(error) == 400 ? "invalid_prompt" : "server_error";
    const Json cause = {{"code", code}, {"message", error.what()}};
    Json event = openai::error_body(error);
    event.update(cause);
    event.update({{"type", "error"}, {"param", nullptr}, {"sequence_number", events_++}});
    response.append(named_event(event));
    write_response_event("response.failed", text_of("failed", Json::array(), nullptr, cause),
                         response);
  }

  std::size_t echo_bytes() const override { return 2 * settings_.size() + items_.size(); }

  bool is_cut() const { return outcome().ending == Ending::Length; }
  bool is_call() const { return blocks().back().kind == reply::Event::Kind::Call; }
  bool is_message() const { return blocks().back().kind == reply::Event::Kind::Text; }

  std::string text_kind() const {
    return is_call() ? "function_call_arguments" : is_message() ? "output_text" : "reasoning_text";
  }

  Json with_scores(Json event) const {
    if (is_message()) event["logprobs"] = Json::array();
    return event;
  }

  std::string id_at(std::size_t index) const {
    const reply::Event::Kind kind = blocks()[index].kind;
    return item_id(kind == reply::Event::Kind::Call   ? "fc"
                   : kind == reply::Event::Kind::Text ? "msg"
                                                      : "rs",
                   id_, index);
  }

  Json item_at(std::size_t index, const char* status) const {
    const Block& block = blocks()[index];
    Json item = {{"id", id_at(index)}, {"status", status}};
    if (block.kind == reply::Event::Kind::Call) {
      item.update({{"type", "function_call"},
                   {"call_id", "call_" + block.call_id},
                   {"name", block.name},
                   {"arguments", block.text}});
    } else if (block.kind == reply::Event::Kind::Text) {
      item.update({{"type", "message"}, {"role", "assistant"}});
      item["content"].push_back({{"type", "output_text"},
                                 {"text", block.text},
                                 {"annotations", Json::array()},
                                 {"logprobs", Json::array()}});
    } else {
      item.update({{"type", "reasoning"}, {"summary", Json::array()}});
      item["content"].push_back({{"type", "reasoning_text"}, {"text", block.text}});
    }
    return item;
  }

  Json usage() const {
    const Outcome& counts = outcome();
    std::size_t reasoning = 0;
    for (const Block& block : blocks()) {
      if (block.kind == reply::Event::Kind::Reasoning)
        reasoning += model().encode(block.text, false).size();
    }
    return {
        {"input_tokens", counts.prompt_tokens},
        {"input_tokens_details",
         {{"cached_tokens", counts.cached_tokens}, {"cache_write_tokens", 0}}},
        {"output_tokens", counts.reply_tokens},
        {"output_tokens_details", {{"reasoning_tokens", std::min(reasoning, counts.reply_tokens)}}},
        {"total_tokens", counts.prompt_tokens + counts.reply_tokens}};
  }

  std::string text_of(const std::string& status, const Json& output, const Json& usage,
                      const Json& error) const {
    const Json details = status == "incomplete" ? Json{{"reason", "max_output_tokens"}} : Json();
    const Json state = {{"status", status},
                        {"output", output},
                        {"usage", usage},
                        {"error", error},
                        {"incomplete_details", details}};
    return settings_ + "," + json_text(state).substr(1);
  }

  void write_response_event(const std::string& type, const std::string& text,
                            HttpResponse& response) {
    response.append(
        fmt::format(R"(event: {0}{1}data: {{"type":"{0}","sequence_number":{2},"response":)", type,
                    '\n', events_++));
    response.append(text);
    response.append("}\n\n");
  }

  /// These two are about the last block.
  void write(const std::string& type, Json event, HttpResponse& response) {
    event.update({{"type", "response." + type},
                  {"sequence_number", events_++},
                  {"output_index", blocks().size() - 1}});
    response.append(named_event(event));
  }

  void write_for_item(const std::string& type, Json event, HttpResponse& response) {
    event["item_id"] = id_at(blocks().size() - 1);
    if (!is_call()) event["content_index"] = 0;
    write(type, std::move(event), response);
  }

  const std::string id_ = std::string(kResponsePrefix) + random_name(kIdSize);
  std::string items_;     ///< empty unless the response is to be stored
  std::string settings_;  ///< an open JSON object
  int events_ = 0;
};

void refuse_hosted_features(openai::Body& body) {
  for (const char* key : {"conversation", "prompt", "max_tool_calls"}) body.allow_only(key);
  body.allow_only("background", false);
  body.allow_only("top_logprobs", 0);
  if (std::ranges::count(body.get<std::vector<std::string>>("include", {}),
                         "message.output_text.logprobs") > 0)
    fail_field("include", "cannot list logprobs; chat completions have them");
  // A prompt that is too long is refused under either truncation.
  body.accept({"truncation", "stream_options", "client_metadata"});
}

engine::Sender sender_of(const ServedModel& model, const HttpRequest& http) {
  return model.access.sender(http.authorization(model.access), http.peer);
}

std::string id_in_path(const HttpRequest& http) {
  return http.path.substr(std::string_view("/v1/responses/").size());
}

}  // namespace

Answer create_response(const ServedModel& model, const HttpRequest& http) {
  openai::Body body(model, http);
  Request request = openai::read_request(model, body);
  refuse_hosted_features(body);
  request.sampling.max_tokens = openai::read_max_tokens(body, "max_output_tokens");
  StructuredOutput& format = request.sampling.structured_output;
  if (StructuredOutput own = openai::read_json_format(body, {"text", "format"}); own.has_form())
    format = std::move(own);

  ResponsesInput input = read_responses_input(model, body);
  request.prompt = std::move(input.chat.prompt.tokens);
  model.check_fits("input", request.prompt);
  openai::add_reasoning_and_calls(model, input.chat, openai::read_tool_choice(body), format);
  auto generation = std::make_shared<Response>(model, body, request, std::move(input.items));
  body.warn_of_unknown();
  return BlockGeneration::start(std::move(generation), std::move(request));
}

Answer get_response(const ServedModel& model, const HttpRequest& http) {
  HttpResponse response = json_pieces(std::make_shared<Reservation>(model.memory.requests));
  response.append(stored_response(model, sender_of(model, http), id_in_path(http))->response);
  return {std::move(response)};
}

Answer delete_response(const ServedModel& model, const HttpRequest& http) {
  const engine::Sender sender = sender_of(model, http);
  const std::string id = id_in_path(http);
  stored_response(model, sender, id);
  model.responses.erase({sender.cache_scope, id});
  return {json_response({{"id", id}, {"object", "response"}, {"deleted", true}})};
}

}  // namespace chaski::server::agents

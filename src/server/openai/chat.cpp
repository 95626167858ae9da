#include "base/error.h"
#include "reply/parser.h"
#include "server/openai/conversation.h"
#include "server/openai/generation.h"
#include "server/openai/request_fields.h"
#include "server/openai/routes.h"
#include "server/openai/structured_fields.h"

namespace chaski::server::openai {
namespace {

class Chat final : public Generation {
 public:
  Chat(const ServedModel& model, Body& body, const StructuredOutput& format, std::string echo)
      : Generation(model, body, {"chatcmpl-", "chat.completion", "chat.completion.chunk", false}),
        layout_(std::make_shared<reply::Layout>(format)),
        echo_(std::move(echo)),
        has_scores_(body.get("logprobs", false)) {}

 private:
  struct Reply {
    reply::Parser parser;
    int calls = 0;
  };

  bool write_choice(const Piece& piece, Json& choice) override {
    const Completion& added = piece.added;
    Reply& state = replies_.try_emplace(piece.index, Reply{reply::Parser(layout_)}).first->second;
    std::string reasoning, content = piece.is_first ? echo_ : "";
    Json calls;
    for (const auto& [kind, text] :
         state.parser.push(added.text, added.finish_reason.has_value())) {
      if (kind == reply::Event::Kind::Reasoning) reasoning += text;
      if (kind == reply::Event::Kind::Text) content += text;
      if (kind == reply::Event::Kind::Call) {
        ++state.calls;
        calls.push_back({{"id", random_name(kCallIdSize)},
                         {"type", "function"},
                         {"function", {{"name", text}, {"arguments", ""}}}});
      }
      if (kind == reply::Event::Kind::Arguments) {
        if (calls.empty()) calls.emplace_back();
        calls.back()["function"]["arguments"] = text;
      }
      if (streams() && !calls.empty()) calls.back()["index"] = state.calls - 1;
    }

    Json& message = choice[streams() ? "delta" : "message"] = Json::object();
    if (!streams())
      message = {{"role", "assistant"}, {"content", calls.empty() ? Json("") : Json()}};
    if (!content.empty()) message["content"] = content;
    if (!reasoning.empty()) message["reasoning"] = message["reasoning_content"] = reasoning;
    if (!calls.empty()) message["tool_calls"] = std::move(calls);
    // A call that a stop string has cut is no more use than one that the length has.
    if (state.calls > 0 && added.finish_reason == FinishReason::Stop)
      choice["finish_reason"] = state.parser.is_in_call() ? "length" : "tool_calls";
    return !message.empty();
  }

  void append_scores(const Piece& piece, HttpResponse& response) override {
    if (!has_scores_) return response.append("null");
    scores().append_for_chat(piece.added.scores, response);
  }

  std::uint64_t echo_bytes(int /*prompt_index*/, std::size_t /*prompt_size*/) const override {
    return echo_.size();
  }

  Json opening(int index) const override {
    return {{"index", index},
            {"delta", {{"role", "assistant"}, {"content", ""}}},
            {"logprobs", nullptr},
            {"finish_reason", nullptr}};
  }

  const std::shared_ptr<const reply::Layout> layout_;
  const std::string echo_;
  const bool has_scores_;
  std::map<int, Reply> replies_;
};

}  // namespace

Answer chat_completions(const ServedModel& model, const HttpRequest& http) {
  Body body(model, http);
  Request request = read_request(model, body);
  SamplingParams& sampling = request.sampling;
  const bool has_newer_name =
      body.raw("max_tokens").is_null() || !body.raw("max_completion_tokens").is_null();
  sampling.max_tokens =
      read_max_tokens(body, has_newer_name ? "max_completion_tokens" : "max_tokens");
  body.allow_only("suffix", "");
  const int listed = read_score_count(model, body, "top_logprobs").value_or(0);
  if (body.get("logprobs", false)) sampling.logprobs = listed;
  if (listed > 0 && !sampling.logprobs) fail_field("top_logprobs", "needs \"logprobs\": true");

  const std::optional<int> kept = read_kept_tokens(model, body, sampling.max_tokens);
  ChatRequest chat = read_chat(model, body, !kept);
  request.prompt = std::move(chat.prompt.tokens);
  keep_last_tokens(request.prompt, kept);
  model.check_fits("messages", request.prompt);
  add_reasoning_and_calls(model, chat, read_tool_choice(body), sampling.structured_output);

  auto generation = std::make_shared<Chat>(model, body, sampling.structured_output,
                                           body.get("echo", false) ? chat.continued : "");
  body.warn_of_unknown();
  return Generation::start(std::move(generation), {model.engine.prepare(std::move(request))});
}

}  // namespace chaski::server::openai

#include "base/error.h"
#include "chat/reply_parser.h"
#include "engine/unset_values.h"
#include "server/openai/conversation.h"
#include "server/openai/generation.h"
#include "server/openai/request_fields.h"
#include "server/openai/routes.h"
#include "server/openai/structured_fields.h"

namespace chaski::server::openai {
namespace {

constexpr int kCallIdSize = 9;  // the only size that Mistral's templates take back

class Chat final : public Generation {
 public:
  Chat(const ServedModel& model, Body& body, const chat::ReplySyntax& syntax, std::string echo)
      : Generation(model, body, {"chatcmpl-", "chat.completion", "chat.completion.chunk", false}),
        syntax_(syntax),
        echo_(std::move(echo)),
        has_scores_(body.get("logprobs", false)),
        calls_only_one_(!body.get("parallel_tool_calls", true)) {}

 private:
  struct Reply {
    chat::ReplyParser parser;
    int calls = 0;
  };

  bool write_choice(const Piece& piece, Json& choice) override {
    const Completion& added = piece.added;
    Reply& reply =
        replies_.try_emplace(piece.index, Reply{chat::ReplyParser(syntax_)}).first->second;
    chat::ReplyParts parts = reply.parser.push(added.text, added.finish_reason.has_value());
    if (piece.is_first) parts.content.insert(0, echo_);

    Json& message = choice[streams() ? "delta" : "message"] = Json::object();
    if (!streams())
      message = {{"role", "assistant"}, {"content", parts.calls.empty() ? Json("") : Json()}};
    if (!parts.content.empty()) message["content"] = parts.content;
    if (!parts.reasoning.empty())
      message["reasoning"] = message["reasoning_content"] = parts.reasoning;
    for (const auto& [name, arguments] : parts.calls) {
      if (calls_only_one_ && reply.calls > 0) break;
      Json& call = message["tool_calls"].emplace_back(
          Json{{"id", random_name(kCallIdSize)},
               {"type", "function"},
               {"function", {{"name", name}, {"arguments", arguments}}}});
      if (streams()) call["index"] = reply.calls;
      ++reply.calls;
    }
    if (reply.calls > 0 && added.finish_reason == FinishReason::Stop)
      choice["finish_reason"] = "tool_calls";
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

  const chat::ReplySyntax syntax_;
  const std::string echo_;
  const bool has_scores_;
  const bool calls_only_one_;
  std::map<int, Reply> replies_;
};

chat::ReplySyntax syntax_for(const ServedModel& model, Body& body, chat::ReplySyntax syntax,
                             const StructuredOutput& format) {
  // A grammar holds from the first token, so the reply can be nothing else.
  if (!format.allows_anything()) return {.llama_calls = !format.tools.empty()};
  if (model.options.reasoning_parser == "none") syntax.reasoning = syntax.starts_reasoning = false;
  const std::string& parser = model.options.tool_call_parser;
  if (!syntax.tool_names || body.raw("tool_choice") == "none") {
    syntax.hermes_calls = syntax.llama_calls = false;
  } else if (parser != "auto") {
    syntax.hermes_calls = parser == "hermes";
    syntax.llama_calls = parser == "llama3_json";
  }
  return syntax;
}

bool tags_are_special(const tokenizer::Tokenizer& tokenizer, const chat::ReplySyntax& syntax) {
  const auto is_special = [&](const char* tag) {
    return tokenizer.is_special(tokenizer.find(tag).value_or(-1));
  };
  return (syntax.reasoning && is_special("</think>")) ||
         (syntax.hermes_calls && is_special("<tool_call>"));
}

}  // namespace

Answer chat_completions(const ServedModel& model, const HttpRequest& http) {
  Body body(model, http);
  Request request = read_request(model, body);
  SamplingParams& sampling = request.sampling;
  const bool has_newer_name =
      body.raw("max_tokens").is_null() || !body.raw("max_completion_tokens").is_null();
  const std::string length_field = has_newer_name ? "max_completion_tokens" : "max_tokens";
  sampling.max_tokens = engine::max_tokens_if_set(body.find<int>(length_field));
  if (sampling.max_tokens.value_or(1) < 1)
    fail_field(length_field, "should be at least 1, not {}", *sampling.max_tokens);
  const int listed = read_score_count(model, body, "top_logprobs").value_or(0);
  if (body.get("logprobs", false)) sampling.logprobs = listed;
  if (listed > 0 && !sampling.logprobs) fail_field("top_logprobs", "needs \"logprobs\": true");

  const std::optional<int> kept = read_kept_tokens(model, body, sampling.max_tokens);
  ChatRequest chat = read_chat(model, body, !kept);
  request.prompt = std::move(chat.prompt.tokens);
  keep_last_tokens(request.prompt, kept);
  model.check_fits(request, "messages", length_field);
  read_required_tools(body, chat.tools, sampling.structured_output);
  const chat::ReplySyntax syntax =
      syntax_for(model, body, chat.prompt.reply, sampling.structured_output);
  if (tags_are_special(model.tokenizer, syntax)) sampling.skip_special_tokens = false;

  auto generation =
      std::make_shared<Chat>(model, body, syntax, body.get("echo", false) ? chat.continued : "");
  body.warn_of_unknown();
  return Generation::start(std::move(generation), {model.engine.prepare(std::move(request))});
}

}  // namespace chaski::server::openai

#include <algorithm>
#include <map>

#include <unistd.h>

#include "base/error.h"
#include "base/log.h"
#include "base/stopwatch.h"
#include "chaski/engine.h"
#include "chat/prompt.h"
#include "cli/commands/commands.h"
#include "cli/flags/common.h"
#include "cli/flags/decoding.h"
#include "cli/prompts.h"
#include "cli/reply_printer.h"
#include "engine/unset_values.h"
#include "model/model.h"

namespace chaski::cli {
namespace {

bool ended_at_once(const model::Model& model, const Completion& reply) {
  return reply.finish_reason == FinishReason::Stop && model.tokenizer &&
         model.tokenizer->decode(reply.token_ids, /*skip_special=*/true).find_first_not_of(" \n") ==
             std::string::npos;
}

class Generate final : public Command {
 public:
  void declare(Flags& flags) override {
    flags.heading("Prompts (default: standard input, as one prompt)");
    flags.list("-p,--prompt", texts_, "A prompt; may be repeated");
    flags.list("-f,--file", files_, "A file that is one prompt; may be repeated");
    flags.value("--input-file", input_file_,
                "A prompt on each line: text, or JSON with prompt or messages");
    flags.toggle("-e,--escape,!--no-escape", escapes_, R"(Expand \n, \t and the like in -p)");
    flags.toggle("--chat,--cnv,--st,--single-turn,!--no-cnv", as_chat_,
                 "Send each prompt as a user's message, through the chat template");
    chat_.declare(flags);
    flags.toggle("--special-tokens-in-messages", encoding_.special_tokens_in_messages,
                 "Read a special token's spelling in a message as that token");

    flags.heading("Replies");
    flags.value("-n,--max-tokens,--predict,--n-predict", reply_.max_tokens,
                "Maximum tokens in a reply; default: up to the context");
    flags.value("--min-tokens", reply_.min_tokens, "Minimum tokens in a reply");
    flags.value("--replies", reply_.n, "Replies to each prompt; also --n");
    flags.list("--stop,-r,--reverse-prompt", reply_.stop,
               "End a reply before this text; may be repeated");
    flags.list("--stop-token-ids", reply_.stop_token_ids, "End a reply at these tokens");
    flags.toggle("--ignore-eos", reply_.ignore_eos, "Go on past the model's end tokens");
    flags.always("--no-display-prompt", "Prompts are never printed");
    flags.toggle("--json", json_, "Print a JSON object for each reply");
    flags.optional_count("--logprobs", reply_.logprobs,
                         "With --json: score the prompt and reply, and list this many rivals");
    sampling_.declare(flags);
    decoding_.declare(flags);
    engine_.declare(flags);
  }

  void run() override {
    const EngineOptions options = engine_.settle();
    if (reply_.logprobs && !json_) fail("--logprobs needs --json");
    reply_.max_tokens = engine::max_tokens_if_set(reply_.max_tokens);
    decoding_.apply(reply_, sampling_.asks_for_sampling());
    sampling_.over(reply_);
    const std::vector<Prompt> prompts = read_prompts();
    const bool chats = as_chat_ || std::ranges::any_of(prompts, [](const Prompt& prompt) {
                         return std::holds_alternative<jinja::Dict>(prompt);
                       });
    if (!chats && !(chat_.system + chat_.template_choice + chat_.variables).empty())
      fail("--system, --chat-template and its kwargs need --chat");
    if (!chats && encoding_.special_tokens_in_messages)
      fail("--special-tokens-in-messages needs --chat");

    Engine engine(options);
    engine.model().require(model::Task::Generate);
    if (!json_) engine.model().require_tokenizer();
    SamplingParams sampling = sampling_.for_model(reply_, engine.model(), options.seed);
    if (sampling.logprobs) sampling.prompt_logprobs = 0;
    std::optional<chat::ChatTemplate> format;
    if (chats) format = engine.model().chat_template(chat_.template_choice);
    std::vector<Request> requests;
    for (const Prompt& prompt : prompts) {
      try {
        requests.push_back({encode(engine, format, prompt), prompt.sampling_over(sampling)});
        engine.check(requests.back());
      } catch (const Error& error) {
        if (prompts.size() == 1) throw;
        fail("prompt {} of {}: {}", &prompt - prompts.data() + 1, prompts.size(), error.what());
      }
    }
    complete(engine, requests, chats);
  }

 private:
  std::vector<Prompt> read_prompts() const {
    std::vector<Prompt> prompts(texts_.size());
    std::ranges::transform(texts_, prompts.begin(), [&](const std::string& given) {
      return escapes_ ? expand_escapes(given) : given;
    });
    for (const std::string& file : files_) prompts.emplace_back(read_prompt(file));
    if (!input_file_.empty()) {
      for (Prompt& prompt : read_prompt_lines(input_file_)) prompts.push_back(std::move(prompt));
    }
    if (!prompts.empty()) return prompts;
    if (isatty(STDIN_FILENO) != 0) fail("give a prompt with -p, -f, --input-file or a pipe");
    return {read_prompt("/dev/stdin")};
  }

  std::vector<TokenId> encode(const Engine& engine, const std::optional<chat::ChatTemplate>& format,
                              const Prompt& prompt) const {
    const auto* given = std::get_if<std::string>(&prompt);
    const auto* request = std::get_if<jinja::Dict>(&prompt);
    if (request == nullptr && !as_chat_)
      return given != nullptr ? engine.encode(*given) : std::get<1>(prompt);
    if (request == nullptr && given == nullptr) fail("--chat takes text, not prompt_token_ids");
    const chat::Conversation conversation = chat_.conversation(
        request != nullptr
            ? *request
            : jinja::Dict{{"messages", jinja::List{chat::message_of("user", *given)}}},
        *format);
    return chat::encode_chat(engine.model().require_tokenizer(), *format, conversation, encoding_)
        .tokens;
  }

  void complete(Engine& engine, const std::vector<Request>& requests, bool chats) const {
    const Stopwatch clock;
    std::map<RequestId, std::size_t> index_of;
    std::size_t prompt_tokens = 0;
    for (const Request& request : requests) {
      index_of[engine.submit(request)] = &request - requests.data();
      prompt_tokens += request.prompt.size();
    }
    ReplyPrinter printer(requests, json_);
    while (engine.busy()) {
      for (Event& event : engine.step()) {
        printer.add(index_of[event.request], event.choice, std::move(event.added));
      }
    }

    std::size_t tokens = 0;
    for (const Completion& reply : printer.replies()) {
      if (!reply.error.empty()) fail("{}", reply.error);
      tokens += reply.token_ids.size();
    }
    if (!chats && std::ranges::any_of(printer.replies(), [&](const Completion& reply) {
          return ended_at_once(engine.model(), reply);
        }))
      log_note("the model added nothing to a prompt; to ask a chat model a question, add --chat");
    log_note("read {} tokens and wrote {} in {:.2f} s", prompt_tokens, tokens, clock.seconds());
    if (const EngineStats stats = engine.stats(); stats.drafts > 0)
      log_note("{} of {} drafted tokens were right", stats.accepted_draft_tokens,
               stats.draft_tokens);
  }

  std::vector<std::string> texts_;
  std::vector<std::string> files_;
  std::string input_file_;
  bool escapes_ = false;
  bool as_chat_ = false;
  ChatFlags chat_;
  chat::ChatOptions encoding_;
  SamplingParams reply_;
  bool json_ = false;
  SamplingFlags sampling_;
  DecodingFlags decoding_;
  EngineFlags engine_;
};

}  // namespace

std::unique_ptr<Command> generate_command() {
  return std::make_unique<Generate>();
}

}  // namespace chaski::cli

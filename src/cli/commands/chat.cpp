#include <csignal>

#include <unistd.h>

#include "base/error.h"
#include "base/log.h"
#include "chaski/engine.h"
#include "chat/prompt.h"
#include "cli/commands/commands.h"
#include "cli/flags/common.h"
#include "cli/flags/decoding.h"
#include "cli/line_reader.h"
#include "cli/output.h"
#include "engine/unset_values.h"
#include "model/model.h"

namespace chaski::cli {
namespace {

volatile std::sig_atomic_t interrupted = 0;

/// Prints the reply as it comes. Ctrl-C ends it, and not the program.
Completion stream_reply(Engine& engine, Request request) {
  const RequestId id = engine.submit(std::move(request));
  interrupted = 0;
  const auto usual_handler = std::signal(SIGINT, [](int) { interrupted = 1; });
  Completion reply;
  while (engine.busy()) {
    if (interrupted != 0) engine.cancel(id);
    for (Event& event : engine.step()) {
      print(event.added.text);
      reply.append(std::move(event.added));
    }
  }
  std::signal(SIGINT, usual_handler);
  print("\n");
  if (!reply.error.empty()) fail("{}", reply.error);
  return reply;
}

/// A line that ends in a backslash goes on.
std::optional<std::string> read_message() {
  std::optional<std::string> message = read_line("> ");
  while (message && message->ends_with('\\')) {
    message->back() = '\n';
    *message += read_line("  ").value_or("");
  }
  return message;
}

class Chat final : public Command {
 public:
  void declare(Flags& flags) override {
    flags.heading("Conversation");
    chat_.declare(flags);
    flags.toggle("--special-tokens-in-messages", encoding_.special_tokens_in_messages,
                 "Read a special token's spelling in a message as that token");
    flags.value("-n,--max-tokens,--predict,--n-predict", reply_.max_tokens,
                "The most tokens in a reply; default: up to the context");
    sampling_.declare(flags);
    decoding_.declare(flags);
    engine_.declare(flags);
  }

  void run() override {
    const EngineOptions options = engine_.settle();
    reply_.max_tokens = engine::max_tokens_if_set(reply_.max_tokens);
    decoding_.apply(reply_, sampling_.asks_for_sampling());
    sampling_.over(reply_);
    Engine engine(options);
    engine.model().require(model::Task::Generate);
    const chat::ChatTemplate format = engine.model().chat_template(chat_.template_choice);
    reply_ = sampling_.for_model(reply_, engine.model(), options.seed);

    const bool is_typed = isatty(STDIN_FILENO) != 0;
    if (is_typed) log_note("/reset starts again, Ctrl-C stops a reply, and /exit or Ctrl-D leaves");
    chat::Conversation conversation = chat_.start();
    for (auto message = read_message(); message && message != "/exit"; message = read_message()) {
      if (message == "/reset") conversation = chat_.start();
      if (message == "/reset" || message->find_first_not_of(" \t") == std::string::npos) continue;
      try {
        conversation = after_turn(engine, format, conversation, *message);
      } catch (const Error& error) {
        if (!is_typed) throw;
        write_log_line("error: ", fmt::format("{}; /reset starts again", error.what()));
      }
    }
  }

 private:
  chat::Conversation after_turn(Engine& engine, const chat::ChatTemplate& format,
                                chat::Conversation conversation, const std::string& message) const {
    conversation.add("user", message);
    const std::vector<TokenId> prompt =
        chat::encode_chat(engine.model().require_tokenizer(), format, conversation, encoding_)
            .tokens;
    const Completion reply = stream_reply(engine, {prompt, reply_});
    if (reply.finish_reason == FinishReason::Length)
      log_note("the reply reached its limit of tokens");
    conversation.add("assistant", reply.text);
    return conversation;
  }

  ChatFlags chat_;
  chat::ChatOptions encoding_;
  SamplingParams reply_;
  SamplingFlags sampling_;
  DecodingFlags decoding_;
  EngineFlags engine_;
};

}  // namespace

std::unique_ptr<Command> chat_command() {
  return std::make_unique<Chat>();
}

}  // namespace chaski::cli

#include <csignal>

#include <fmt/ranges.h>
#include <unistd.h>

#include "base/error.h"
#include "base/log.h"
#include "chaski/engine.h"
#include "chat/default_variables.h"
#include "chat/prompt.h"
#include "cli/commands/commands.h"
#include "cli/flags/common.h"
#include "cli/flags/decoding.h"
#include "cli/line_reader.h"
#include "cli/output.h"
#include "cli/prompts.h"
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

constexpr std::string_view kChatHelp =
    "/reset or /clear  Start a new conversation\n"
    "/exit or /bye     Leave; so does Ctrl-D\n"
    "/help             Print this\n"
    "Ctrl-C stops a reply. End a line with \\ to go on in the next.\n";

/// A slash and one word. A path such as /etc/hosts is a message.
bool is_chat_command(std::string_view line) {
  return line.size() > 1 && line[0] == '/' &&
         line.find_first_not_of("abcdefghijklmnopqrstuvwxyz?", 1) == std::string_view::npos;
}

/// A line that ends in a backslash goes on, and so do the lines of a paste.
std::optional<std::string> read_message() {
  std::optional<std::string> message = read_line("> ");
  while (message && !is_chat_command(*message) && (message->ends_with('\\') || is_pasting())) {
    if (message->ends_with('\\') && !is_pasting()) message->pop_back();
    *message += "\n" + read_line("  ").value_or("");
  }
  return message;
}

class Chat final : public Command {
 public:
  explicit Chat(bool takes_question) : takes_question_(takes_question) {}

  void declare(Flags& flags) override {
    if (takes_question_)
      flags.list("-p,--prompt,--question", question_,
                 "Answer this and exit; so do words after the model. Piped text is added");
    flags.heading("Conversation");
    chat_.declare(flags);
    flags.toggle("--special-tokens-in-messages", encoding_.special_tokens_in_messages,
                 "Read a special token's spelling in a message as that token");
    flags.value("-n,--max-tokens,--predict,--n-predict", reply_.max_tokens,
                "Maximum tokens in a reply; default: up to the context");
    sampling_.declare(flags);
    decoding_.declare(flags);
    engine_.declare(flags);
  }

  void run() override {
    const EngineOptions options = engine_.settle();
    reply_.max_tokens = engine::max_tokens_if_set(reply_.max_tokens);
    decoding_.apply(reply_, sampling_.asks_for_sampling());
    sampling_.over(reply_);
    chat::read_default_variables(chat_.variables);
    const bool is_typed = isatty(STDIN_FILENO) != 0;
    const std::optional<std::string> question = read_question(is_typed);
    Engine engine(options);
    engine.model().require(model::Task::Generate);
    const chat::ChatTemplate format = engine.model().chat_template(chat_.template_choice);
    reply_ = sampling_.for_model(reply_, engine.model(), options.seed);
    if (question) return answer(engine, format, *question);

    if (is_typed) log_note("/help lists the commands, and /exit or Ctrl-D leaves");
    while (const std::optional<std::string> message = read_message()) {
      if (message == "/exit" || message == "/bye" || message == "/quit") return;
      if (message == "/reset" || message == "/clear") {
        history_.clear();
      } else if (message == "/help" || message == "/?") {
        print(kChatHelp);
      } else if (is_typed && is_chat_command(*message)) {
        write_log_line("error: ",
                       fmt::format("there is no {}; /help lists the commands", *message));
      } else if (message->find_first_not_of(" \t") != std::string::npos) {
        try {
          answer(engine, format, *message);
        } catch (const Error& error) {
          if (!is_typed) throw;
          write_log_line("error: ", fmt::format("{}; /reset starts again", error.what()));
        }
      }
    }
  }

 private:
  /// None if there is to be a conversation.
  std::optional<std::string> read_question(bool is_typed) const {
    if (!takes_question_ || (is_typed && question_.empty())) return std::nullopt;
    std::string question = fmt::to_string(fmt::join(question_, " "));
    const std::string piped = is_typed ? "" : read_prompt("/dev/stdin");
    question += question.empty() || piped.empty() ? piped : "\n\n" + piped;
    if (question.empty()) fail("give a question after the model's name, or through a pipe");
    return question;
  }

  /// A message that is refused stays out of the history.
  void answer(Engine& engine, const chat::ChatTemplate& format, const std::string& message) {
    jinja::List messages = history_;
    messages.push_back(chat::message_of("user", message));
    const std::vector<TokenId> prompt =
        chat::encode_chat(engine.model().require_tokenizer(), format,
                          chat_.conversation({{"messages", messages}}, format), encoding_)
            .tokens;
    const Completion reply = stream_reply(engine, {prompt, reply_});
    if (reply.finish_reason == FinishReason::Length)
      log_note("the reply reached its limit of tokens");
    messages.push_back(chat::message_of("assistant", reply.text));
    history_ = std::move(messages);
  }

  bool takes_question_;
  std::vector<std::string> question_;
  jinja::List history_;
  ChatFlags chat_;
  chat::ChatOptions encoding_;
  SamplingParams reply_;
  SamplingFlags sampling_;
  DecodingFlags decoding_;
  EngineFlags engine_;
};

}  // namespace

std::unique_ptr<Command> chat_command() {
  return std::make_unique<Chat>(/*takes_question=*/false);
}

std::unique_ptr<Command> run_command() {
  return std::make_unique<Chat>(/*takes_question=*/true);
}

}  // namespace chaski::cli

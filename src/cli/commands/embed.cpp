#include <fmt/ranges.h>
#include <unistd.h>

#include "base/error.h"
#include "base/log.h"
#include "base/progress.h"
#include "chaski/engine.h"
#include "cli/commands/commands.h"
#include "cli/flags/common.h"
#include "cli/output.h"
#include "cli/prompts.h"
#include "cli/text_lines.h"
#include "engine/pooling/prompts.h"
#include "engine/pooling/vectors.h"

namespace chaski::cli {
namespace {

using Text = engine::PoolingPrompts::Text;

/// A FieldError's message, with flags for the fields of PoolingOptions.
std::string with_flags(const FieldError& error) {
  std::string message = error.what();
  for (const auto& [field, flag] : {std::pair("set truncate_prompt_tokens to -1", "add --truncate"),
                                    {"truncate_prompt_tokens", "--truncate"},
                                    {"prompt_name", "--prompt-name"}}) {
    if (const std::size_t at = message.rfind(field); at != std::string::npos)
      message.replace(at, std::string_view(field).size(), flag);
  }
  return message;
}

class Embed final : public Command {
 public:
  void declare(Flags& flags) override {
    flags.heading("Texts (default: a text on each line of standard input)");
    flags.list("-p,--prompt", texts_, "A text; may be repeated");
    flags.list("-f,--file", files_, "A file that is one text; may be repeated");
    flags.value("--input-file", input_file_, "A text on each line, plain or as JSON with \"text\"");
    flags.optional_count("--truncate", truncate_,
                         "Cut a longer text to the model's length, or to so many tokens");
    flags.value("--prompt-name", pooling_.prompt_name,
                "Put this one of the model's prompts before each text, such as query");
    flags.value("--instruction", pooling_.instruction, "Put this text there instead");

    flags.heading("Results");
    flags.value("--query", query_,
                "Print each text's score for this query, in place of its vector");
    flags.value("--dimensions", pooling_.dimensions, "Keep so many values of each vector");
    flags.toggle("--normalize", normalizes_, "Scale vectors to length 1, whatever the model says");
    flags.toggle("--raw", is_raw_, "Neither scale vectors nor take a score's sigmoid");
    engine_.declare(flags);
  }

  void run() override {
    EngineOptions options = engine_.settle();
    if (normalizes_ && (is_raw_ || query_)) fail("--normalize does not go with --raw or --query");
    if (normalizes_ || is_raw_) pooling_.use_activation = normalizes_;
    if (truncate_) pooling_.truncate_prompt_tokens = truncate_ == 0 ? -1 : *truncate_;
    const std::vector<SourcedText> texts = read_texts();

    model::Model model = model::open_adapted_model(options);
    model.require(query_ ? model::Task::Score : model::Task::Embed);
    Engine engine(std::move(model), options);
    try {
      pool(engine, texts);
    } catch (const FieldError& error) {
      fail("{}", with_flags(error));
    }
  }

 private:
  std::vector<SourcedText> read_texts() const {
    std::vector<SourcedText> texts;
    texts.reserve(texts_.size() + files_.size());
    for (const std::string& text : texts_)
      texts.push_back({fmt::format("text {}", texts.size() + 1), text});
    for (const std::string& file : files_) texts.push_back({file, read_prompt(file)});
    if (!texts.empty() && input_file_.empty()) return texts;
    if (input_file_.empty() && isatty(STDIN_FILENO) != 0)
      fail("give texts with -p, -f, --input-file or a pipe");
    for (SourcedText& text : read_text_lines(input_file_.empty() ? "/dev/stdin" : input_file_))
      texts.push_back(std::move(text));
    return texts;
  }

  std::vector<Request> requests_for(const Engine& engine,
                                    const std::vector<SourcedText>& texts) const {
    const engine::PoolingPrompts prompts(engine, pooling_);
    std::vector<Text> named;
    named.reserve(texts.size());
    for (const SourcedText& text : texts) named.push_back({text.source, text.text});
    std::vector<Request> requests;
    const auto add = [&](Request request) { requests.push_back(std::move(request)); };
    if (query_) {
      prompts.to_score(std::vector{Text{"--query", *query_}}, named, add);
    } else {
      for (const Text& text : named) add(prompts.to_embed(text));
    }
    return requests;
  }

  void pool(Engine& engine, const std::vector<SourcedText>& texts) const {
    const Stopwatch clock;
    std::vector<Request> requests = requests_for(engine, texts);
    std::size_t tokens = 0, printed = 0;
    for (const Request& request : requests) tokens += request.prompt.size();
    Progress progress("texts", requests.size(), Progress::Unit::Items);
    const auto count = [&](int ended) { progress.set(ended); };
    const auto print_line = [&](std::string_view result) {
      const std::string& id = texts[printed].id;
      progress.hide();
      print(fmt::format("{{\"index\":{},{}{}}}\n", printed++,
                        id.empty() ? "" : fmt::format("\"id\":{},", id), result));
    };
    if (query_) {
      const std::vector results = engine::pool_all(engine, std::move(requests), count);
      for (const float score : engine::scores_from(results, texts.size()))
        print_line(fmt::format("\"score\":{}", score));
    } else {
      const auto take = [&](const engine::Vector& vector) {
        print_line(fmt::format("\"embedding\":[{}]", fmt::join(vector, ",")));
      };
      engine::run_pooling(engine, std::move(requests), take, count);
    }
    log_note("read {} tokens in {:.2f} s", tokens, clock.seconds());
  }

  std::string input_file_;
  std::vector<std::string> texts_, files_;
  std::optional<std::string> query_;
  std::optional<int> truncate_;
  bool normalizes_ = false, is_raw_ = false;
  PoolingOptions pooling_;
  EngineFlags engine_;
};

}  // namespace

std::unique_ptr<Command> embed_command() {
  return std::make_unique<Embed>();
}

}  // namespace chaski::cli

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json.h"
#include "base/system/files.h"
#include "cli/commands/commands.h"
#include "cli/flags/common.h"
#include "cli/output.h"
#include "model/model.h"

namespace chaski::cli {
namespace {

class Tokenize final : public Command {
 public:
  void declare(Flags& flags) override {
    flags.heading("Text (default: standard input)");
    flags.list("-p,--prompt", texts_, "A text; may be repeated");
    flags.list("-f,--file", files_, "A file, taken byte for byte; may be repeated");
    flags.toggle("--no-special", no_special_, "Neither add nor read special tokens");
    flags.toggle("--decode", decode_, "Turn a JSON array of ids into text instead");
    declare_source(flags, model_);
  }

  void run() override {
    if (model_.model.empty() && model_.tokenizer.empty()) fail("name a model with -m");
    const tokenizer::Tokenizer tokenizer = model::open_tokenizer(model_);
    if (texts_.empty() && files_.empty()) files_.emplace_back("/dev/stdin");
    for (const std::string& text : texts_) convert(tokenizer, text, "-p");
    for (const std::string& file : files_) convert(tokenizer, read_file(file), file);
  }

 private:
  void convert(const tokenizer::Tokenizer& tokenizer, const std::string& input,
               const std::string& source) const {
    if (decode_) {
      const Json wrapped = {{"ids", parse_json(input, source)}};
      const auto tokens = Fields(wrapped, source).require<std::vector<int>>("ids");
      return print(tokenizer.decode(tokens, no_special_));
    }
    std::vector<TokenId> tokens;
    try {
      tokens =
          tokenizer.encode(input, {.add_special = !no_special_, .parse_special = !no_special_});
    } catch (const Error& error) {
      fail("{}: {}", source, error.what());
    }
    print(fmt::format("[{}]\n", fmt::join(tokens, ", ")));
  }

  ModelOptions model_;
  std::vector<std::string> texts_;
  std::vector<std::string> files_;
  bool no_special_ = false;
  bool decode_ = false;
};

}  // namespace

std::unique_ptr<Command> tokenize_command() {
  return std::make_unique<Tokenize>();
}

}  // namespace chaski::cli

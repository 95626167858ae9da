#include "eval/windows.h"

#include <algorithm>

#include "base/error.h"
#include "base/log.h"
#include "chat/prompt.h"

namespace chaski::eval {
namespace {

using Tokens = std::vector<TokenId>;

/// Scores the tokens from `first` on.
void score_from(std::size_t first, Window& window) {
  window.is_scored.resize(first, false);
  window.is_scored.resize(window.tokens.size(), true);
}

std::size_t common_prefix(const Tokens& one, const Tokens& other) {
  return std::ranges::mismatch(one, other).in1 - one.begin();
}

/// A conversation up to the end token of one of its answers.
struct Answer {
  Tokens tokens;
  std::size_t first;  ///< where the answer starts
};

Answer encode_answer(chat::Conversation conversation, std::size_t index, const model::Model& model,
                     const chat::ChatTemplate& chat) {
  const auto encode = [&](bool add_generation_prompt) {
    conversation.add_generation_prompt = add_generation_prompt;
    return encode_chat(*model.tokenizer, chat, conversation).tokens;
  };
  conversation.messages.resize(index + 1);
  Tokens tokens = encode(false);
  conversation.messages.pop_back();
  const Tokens prompt = encode(true);
  std::size_t first = common_prefix(tokens, prompt);
  if (first < prompt.size()) {
    // Some templates write earlier turns in another way once they are answered. The answer then
    // starts where another answer would differ.
    conversation.add("assistant", "\uFFFC");
    first = common_prefix(tokens, encode(false));
  }
  const auto end = std::find_first_of(tokens.begin() + first, tokens.end(),
                                      model.end_tokens.begin(), model.end_tokens.end());
  if (end != tokens.end()) tokens.erase(end + 1, tokens.end());
  return {std::move(tokens), std::max<std::size_t>(first, 1)};
}

/// One window, unless the template rewrites earlier answers. Returns whether every answer fitted.
bool add_answers(const chat::Conversation& conversation, const model::Model& model,
                 const chat::ChatTemplate& chat, std::size_t size, std::vector<Window>& windows) {
  const std::size_t earlier_windows = windows.size();
  bool has_asked = false;
  for (std::size_t index = 0; index < conversation.messages.size(); ++index) {
    const jinja::Dict& message = conversation.messages[index].dict();
    has_asked |= message.get("role") == "user";
    // A weight of 0 keeps a message out of the loss in OpenAI's training files.
    if (!has_asked || message.get("role") != "assistant" || message.get("weight") == 0) continue;
    auto [tokens, first] = encode_answer(conversation, index, model, chat);
    const bool fits = tokens.size() <= size;
    if (!fits) tokens.resize(size);
    if (first < tokens.size()) {
      const bool continues =
          windows.size() > earlier_windows && windows.back().tokens.size() <= first &&
          common_prefix(windows.back().tokens, tokens) == windows.back().tokens.size();
      Window& window = continues ? windows.back() : windows.emplace_back();
      window.tokens = std::move(tokens);
      score_from(first, window);
    }
    if (!fits) return false;
  }
  return true;
}

}  // namespace

std::vector<Window> cut_windows(const std::string& text, const tokenizer::Tokenizer& tokenizer,
                                int size, const TextOptions& options) {
  if (!options.chat_template.empty())
    fail("--chat-template is for chat records, and {} is text", options.file);
  const Tokens tokens = tokenizer.encode(text, {.parse_special = false});
  const Tokens& start = tokenizer.start_tokens();
  const int first_scored = std::max<int>(std::ssize(start), options.second_half ? size / 2 + 1 : 1);
  if (first_scored >= size) fail("--max-model-len {} leaves no token to score; raise it", size);

  std::vector<Window> windows;
  const int fewest = options.second_half ? size : first_scored + 1;
  for (auto next = tokens.begin();
       tokens.end() - next >= fewest && std::ssize(windows) != options.chunks;) {
    Window& window = windows.emplace_back();
    window.tokens.assign(next, next + std::min<std::ptrdiff_t>(size, tokens.end() - next));
    std::ranges::copy(start, window.tokens.begin());
    score_from(first_scored, window);
    next += std::ssize(window.tokens);
  }
  if (windows.empty())
    fail("{} has {} tokens, and at least {} are needed", options.file, tokens.size(), fewest);
  return windows;
}

std::vector<Window> answer_windows(const std::vector<chat::ChatRecord>& records,
                                   const model::Model& model, int size,
                                   const TextOptions& options) {
  if (options.second_half)
    fail("--second-half is for text; of the chat records in {}, the answers are scored",
         options.file);
  const chat::ChatTemplate chat = model.chat_template(options.chat_template);
  std::vector<Window> windows;
  int cut = 0;
  for (const chat::ChatRecord& record : records) {
    try {
      if (!add_answers(record.conversation(chat), model, chat, size, windows)) ++cut;
    } catch (const Error& error) {
      fail("{}: {}", record.source, error.what());
    }
    if (options.chunks && std::ssize(windows) >= *options.chunks) {
      windows.resize(*options.chunks);
      break;
    }
  }
  if (windows.empty())
    fail("no record of {} has an answer to score in its first {} tokens", options.file, size);
  if (cut > 0) log_warning("{} conversations are scored only on their first {} tokens", cut, size);
  return windows;
}

}  // namespace chaski::eval

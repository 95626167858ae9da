#include "train/data/conversation_encoder.h"

#include <algorithm>

#include "base/error.h"
#include "chat/messages.h"
#include "text/python_strings.h"

namespace chaski::train {
namespace {

/// How much of a turn's prompt and of its answer fit in `room`, by LLaMA-Factory's rule.
std::pair<int, int> kept_lengths(int prompt, int answer, int room) {
  const int most = 2 * answer < room ? room
                   : 2 * prompt < room
                       ? room - prompt
                       : static_cast<int>(room * (static_cast<double>(answer) / (prompt + answer)));
  const int kept = std::min(most, answer);
  return {std::min(room - kept, prompt), kept};
}

void append(std::vector<TokenId>& tokens, const std::vector<TokenId>& more) {
  tokens.insert(tokens.end(), more.begin(), more.end());
}

jinja::Value without_reasoning(jinja::Value message) {
  constexpr std::string_view kCloser = "</think>";
  for (const char* key : {"reasoning", "reasoning_content", "thinking"})
    message = chat::without_entry(message, key);
  const std::string content = chat::content_of(message).string();
  const std::size_t end = content.find(kCloser);
  if (end == std::string::npos) return message;
  return chat::with_entry(message, "content",
                          text::strip_left(std::string_view(content).substr(end + kCloser.size())));
}

}  // namespace

ConversationEncoder::ConversationEncoder(const model::Model& model, const chat::ChatTemplate& chat,
                                         const DataOptions& options)
    : tokenizer_(model.require_tokenizer()), chat_(chat), options_(options) {
  chat::Conversation trial;
  trial.add("user", "a");
  trial.add("assistant", "b");
  std::vector<TokenId> answer = dialogues_of(trial)[0][0].answer;
  std::erase_if(answer, [&](TokenId token) {
    return !tokenizer_.is_special(token) && text::strip(tokenizer_.bytes_of(token)).empty();
  });
  if (answer.empty()) fail("{} does not write the assistant's answers", chat.name);
  const std::string_view last = tokenizer_.spelling(answer.back());
  writes_end_token_ =
      tokenizer_.is_special(answer.back()) || (last.starts_with('<') && last.ends_with('>'));
  const std::optional<TokenId> end = writes_end_token_ ? answer.back() : tokenizer_.eos();
  if (!end) fail("neither {} nor the tokenizer has a token that ends an answer", chat.name);
  end_token_ = *end;
}

chat::ChatPrompt ConversationEncoder::render(chat::Conversation conversation, std::size_t messages,
                                             bool is_prompt) const {
  conversation.messages.resize(messages);
  conversation.add_generation_prompt = is_prompt;
  return encode_chat(tokenizer_, chat_, conversation);
}

std::optional<std::vector<TokenId>> ConversationEncoder::continuation(
    const chat::ChatPrompt& earlier, const chat::ChatPrompt& later) const {
  if (!later.text.starts_with(earlier.text)) return std::nullopt;
  const auto [in_earlier, in_later] = std::ranges::mismatch(earlier.tokens, later.tokens);
  if (in_earlier == earlier.tokens.end()) return std::vector(in_later, later.tokens.end());
  // A token spans the boundary. The plain text after the boundary is encoded again by itself, up to
  // the next control token.
  std::size_t seen = 0;
  for (auto token = in_earlier; token != earlier.tokens.end(); ++token)
    seen += tokenizer_.bytes_of(*token).size();
  std::string plain;
  auto rest = in_later;
  for (; rest != later.tokens.end() && (plain.size() < seen || tokenizer_.is_plain(*rest)); ++rest)
    plain += tokenizer_.bytes_of(*rest);
  std::vector<TokenId> tokens =
      tokenizer_.encode_marked(text::MarkedText(plain.substr(std::min(seen, plain.size()))),
                               [](TokenId) { return true; }, {.add_special = false});
  tokens.insert(tokens.end(), rest, later.tokens.end());
  return tokens;
}

std::vector<TokenId> ConversationEncoder::answer_in(const chat::ChatPrompt& prompt,
                                                    const chat::ChatPrompt& whole) const {
  if (std::optional<std::vector<TokenId>> answer = continuation(prompt, whole))
    return std::move(*answer);
  // The prompt ends with something that the template leaves out of an answer, such as a thought
  // that is empty or has only been opened.
  const std::vector rest(std::ranges::mismatch(prompt.tokens, whole.tokens).in2,
                         whole.tokens.end());
  const std::string closer(prompt.reply.reasoning->closer);
  std::vector<TokenId> answer;
  if (prompt.reply.starts_reasoning &&
      tokenizer_.decode(rest, false).find(closer) == std::string::npos)
    answer = tokenizer_.encode(closer, {.add_special = false});
  append(answer, rest);
  return answer;
}

std::vector<ConversationEncoder::Dialogue> ConversationEncoder::dialogues_of(
    const chat::Conversation& conversation) const {
  std::vector<Dialogue> dialogues;
  std::optional<chat::ChatPrompt> so_far;
  for (std::size_t index = 0; index < conversation.messages.size(); ++index) {
    if (!chat::has_role(conversation.messages[index], "assistant")) continue;
    const chat::ChatPrompt prompt = render(conversation, index, true);
    const chat::ChatPrompt whole = render(conversation, index + 1, false);
    const auto added = so_far ? continuation(*so_far, prompt) : std::nullopt;
    if (!added) dialogues.emplace_back();
    dialogues.back().push_back({added.value_or(prompt.tokens), answer_in(prompt, whole)});
    so_far = whole.text.starts_with(prompt.text) ? std::optional(whole) : std::nullopt;
  }
  return dialogues;
}

Sequence ConversationEncoder::sequence_of(Dialogue turns, int cutoff, bool& is_cut) const {
  // Room goes to the first turns, or to the last if only that is learnt.
  if (options_.mask_history) std::ranges::reverse(turns);
  int room = cutoff - (writes_end_token_ ? 0 : 1);
  for (auto& [prompt, answer] : turns) {
    const auto [prompt_size, answer_size] =
        room > 0 ? kept_lengths(std::ssize(prompt), std::ssize(answer), room) : std::pair(0, 0);
    is_cut |= prompt_size < std::ssize(prompt) || answer_size < std::ssize(answer);
    prompt.resize(prompt_size);
    answer.resize(answer_size);
    room -= prompt_size + answer_size;
  }
  if (options_.mask_history) std::ranges::reverse(turns);

  Sequence sequence;
  const auto add = [&](const std::vector<TokenId>& tokens, bool is_learnt) {
    append(sequence.tokens, tokens);
    append(sequence.labels, is_learnt ? tokens : std::vector(tokens.size(), kNoLabel));
  };
  for (const Turn& turn : turns) {
    const int start = sequence.size();
    add(turn.prompt, options_.train_on_prompt);
    // With no end token between turns, the model learns to write one where the next turn starts.
    if (!writes_end_token_ && !options_.mask_history && start > 0 && !turn.prompt.empty())
      sequence.labels[start] = end_token_;
    add(turn.answer, !options_.mask_history || &turn == &turns.back());
  }
  if (!writes_end_token_) add({end_token_}, true);
  return sequence;
}

ConversationEncoder::Encoded ConversationEncoder::encode(const std::string& request,
                                                         int cutoff) const {
  const std::optional<jinja::Value> fields = jinja::from_json(request);
  if (!fields) fail("it is nested too deeply");
  chat::Conversation conversation = chat::read_conversation(fields->dict(), chat_);
  for (jinja::Value& message : conversation.messages) {
    if (!options_.enable_thinking && chat::has_role(message, "assistant"))
      message = without_reasoning(message);
  }
  std::vector<Dialogue> dialogues = dialogues_of(conversation);
  if (options_.mask_history) dialogues.erase(dialogues.begin(), dialogues.end() - 1);
  Encoded encoded;
  for (Dialogue& turns : dialogues)
    encoded.example.sequences.push_back(sequence_of(std::move(turns), cutoff, encoded.is_cut));
  return encoded;
}

}  // namespace chaski::train

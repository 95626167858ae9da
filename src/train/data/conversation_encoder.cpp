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

/// An assistant's message, whose reasoning may be a field or the start of its content.
struct Reply {
  explicit Reply(const jinja::Value& message) : content(chat::content_of(message).string()) {
    constexpr std::string_view kOpener = "<think>", kCloser = "</think>";
    if (const jinja::Value field = message.dict().get("reasoning");
        field.is(jinja::Value::Kind::String))
      reasoning = field.string();
    const std::size_t end = content.find(kCloser);
    if (end == std::string::npos) return;
    const std::size_t opener = content.rfind(kOpener, end),
                      start = opener == std::string::npos ? 0 : opener + kOpener.size();
    reasoning = text::strip(std::string_view(content).substr(start, end - start));
    content = std::string(text::strip_left(std::string_view(content).substr(end + kCloser.size())));
  }

  std::string content, reasoning;
};

jinja::Value without_reasoning(const jinja::Value& message) {
  jinja::Value plain = chat::with_entry(message, "content", Reply(message).content);
  for (const char* key : {"reasoning", "reasoning_content", "thinking"})
    plain = chat::without_entry(plain, key);
  return plain;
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
    return !tokenizer_.is_special(token) &&
           tokenizer_.bytes_of(token).find_first_not_of(" \n") == std::string_view::npos;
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
      encode_piece(text::MarkedText(plain.substr(std::min(seen, plain.size()))));
  tokens.insert(tokens.end(), rest, later.tokens.end());
  return tokens;
}

std::vector<TokenId> ConversationEncoder::answer_in(chat::Conversation conversation,
                                                    std::size_t index,
                                                    const chat::ChatPrompt& prompt,
                                                    const chat::ChatPrompt& whole) const {
  if (std::optional<std::vector<TokenId>> answer = continuation(prompt, whole))
    return std::move(*answer);
  // The template writes a prompt otherwise once it has an answer: it may move the system prompt, or
  // leave out a thought. The answer then starts where another answer would differ from it.
  const Reply reply(conversation.messages[index]);
  conversation.messages[index] = jinja::Dict{
      {"role", "assistant"}, {"content", text::strip(reply.content).starts_with('a') ? "b" : "a"}};
  const chat::ChatPrompt other = render(std::move(conversation), index + 1, false);
  std::vector rest(std::ranges::mismatch(other.tokens, whole.tokens).in2, whole.tokens.end());
  const std::string closer(prompt.reply.reasoning->closer);
  if (!prompt.reply.starts_reasoning ||
      tokenizer_.decode(rest, false).find(closer) != std::string::npos)
    return rest;
  text::MarkedText thought(reply.reasoning.empty() ? "" : reply.reasoning + "\n");
  std::vector<TokenId> answer = encode_piece(thought.append(closer + "\n\n", true));
  append(answer, rest);
  return answer;
}

std::vector<TokenId> ConversationEncoder::encode_piece(const text::MarkedText& piece) const {
  return tokenizer_.encode_marked(piece, [](TokenId) { return true; }, {.add_special = false});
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
    dialogues.back().push_back(
        {added.value_or(prompt.tokens), answer_in(conversation, index, prompt, whole)});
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

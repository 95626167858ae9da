#include "chat/prompt.h"

#include <algorithm>
#include <map>
#include <memory>
#include <set>

#include "base/strings.h"
#include "chat/built_in_prompts.h"
#include "text/python_strings.h"

namespace chaski::chat {
namespace {

constexpr std::string_view kReasoningOpener = "<think>";
constexpr std::string_view kHermesTags = "<tool_call></tool_call><tool_response></tool_response>";

bool contains(std::string_view whole, std::string_view part) {
  return text::find_in(whole, part) != std::string_view::npos;
}

/// Whether an added token that is not flagged special still gives a conversation its structure,
/// as Qwen's <tool_response> and DeepSeek's <｜User｜> do. Added words and spaces do not.
bool is_control_spelling(std::string_view spelling, const ChatTemplate& chat) {
  const bool is_tag = (spelling.starts_with('<') && spelling.ends_with('>')) ||
                      (spelling.starts_with('[') && spelling.ends_with(']'));
  if (!is_tag) return false;
  const auto is_this_role = [&](std::string_view role) {
    return to_lower(text::strip(spelling, "<>[]|｜/")) == role;
  };
  const auto is_this_token = [&](const auto& named) { return named.second == spelling; };
  return contains(chat.source, spelling) || contains(chat.tool_source, spelling) ||
         contains(kHermesTags, spelling) || std::ranges::any_of(kRoles, is_this_role) ||
         std::ranges::any_of(chat.special_tokens, is_this_token);
}

bool opens_reasoning(const text::MarkedText& text) {
  const std::string_view written = text::strip_right(text.string());
  return written.ends_with(kReasoningOpener) &&
         text.is_trusted(written.substr(written.size() - kReasoningOpener.size()));
}

ReplySyntax call_syntax_of(std::string_view source) {
  if (contains(source, "<tool_call>")) return {.hermes_calls = true};
  if (contains(source, "<|python_tag|>") ||
      (contains(source, R"({"name": )") && contains(source, R"("parameters": )"))) {
    return {.llama_calls = true};
  }
  // A template that writes no calls gives no hint. One that writes them otherwise wants neither.
  const bool is_open = !contains(source, "tool_calls");
  return {.hermes_calls = is_open, .llama_calls = is_open};
}

std::shared_ptr<const std::set<std::string>> names_of(const jinja::Value& tools) {
  auto names = std::make_shared<std::set<std::string>>();
  for (const jinja::Value& tool : tools.list())
    names->insert(tool.dict().get("function").dict().get("name").string());
  return names;
}

}  // namespace

ChatPrompt encode_chat(const tokenizer::Tokenizer& tokenizer, const ChatTemplate& chat,
                       Conversation conversation, const ChatOptions& options) {
  ReplySyntax reply;
  if (options.built_in_prompts && conversation.tools.is_true()) {
    const bool is_native = shows_tools(chat, conversation);
    reply = call_syntax_of(is_native ? chat.source_for(conversation) : kHermesTags);
    reply.tool_names = names_of(conversation.tools);
    if (!is_native) conversation = with_tools_in_messages(chat, std::move(conversation));
  }
  if (options.built_in_prompts) conversation = with_documents_shown(chat, std::move(conversation));

  text::MarkedText text = chat.render_marked(conversation);
  if (options.special_tokens_in_messages) text = text::MarkedText::trusted(text.string());
  if (conversation.skips_reasoning && conversation.add_generation_prompt && opens_reasoning(text))
    text.append("\n</think>\n\n", true);
  reply.reasoning = true;
  reply.starts_reasoning = opens_reasoning(text);
  if (options.check_text) options.check_text(text.string());

  std::map<TokenId, bool> known;
  const auto is_control = [&](TokenId token) {
    const auto [entry, is_new] = known.try_emplace(token);
    if (is_new) entry->second = is_control_spelling(tokenizer.spelling(token), chat);
    return entry->second;
  };
  std::vector<TokenId> tokens = tokenizer.encode_marked(text, is_control, options.encoding);
  return {text.string(), std::move(tokens), std::move(reply)};
}

}  // namespace chaski::chat

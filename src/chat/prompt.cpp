#include "chat/prompt.h"

#include <algorithm>
#include <exception>
#include <map>

#include "base/strings.h"
#include "chaski/error.h"
#include "chat/built_in_prompts.h"
#include "chat/history.h"
#include "text/python_strings.h"

namespace chaski::chat {
namespace {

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

bool ends_with_marker(const text::MarkedText& text, std::string_view marker) {
  const std::string_view written = text::strip_right(text.string());
  return written.ends_with(marker) &&
         text.is_trusted(written.substr(written.size() - marker.size()));
}

/// Who writes the tools into the prompt.
enum class Listing { Template, TemplateWithoutNull, BuiltIn };

/// Renders a conversation with all that it holds, changed as little as the template allows.
class Renderer {
 public:
  Renderer(const ChatTemplate& chat, const Conversation& conversation, const ChatOptions& options)
      : chat_(chat), conversation_(conversation) {
    const std::string& source = chat.source_for(conversation);
    const reply::CallSyntax* own = reply::call_syntax_in(source);
    // vLLM has one name for both of Mistral's syntaxes.
    const bool is_mistrals = options.call_syntax == reply::find_call_syntax("mistral") &&
                             own == reply::find_call_syntax("mistral_args");
    calls_ = options.call_syntax != nullptr && !is_mistrals ? options.call_syntax : own;
    const bool is_unknown = calls_ == nullptr && contains(source, "tool_calls");
    is_native_ = !conversation.tools.is_true() ||
                 (options.built_in_prompts && shows_tools(chat, conversation) &&
                  !(is_unknown && options.needs_known_calls));
    if (calls_ == nullptr)
      calls_ = reply::find_call_syntax(is_native_ ? "hermes_or_json" : "hermes");
  }

  const reply::CallSyntax* calls() const { return calls_; }

  text::MarkedText text() const {
    std::vector<Listing> listings = {is_native_ ? Listing::Template : Listing::BuiltIn};
    if (is_native_) listings.push_back(Listing::TemplateWithoutNull);
    if (is_native_ && conversation_.tools.is_true()) listings.push_back(Listing::BuiltIn);
    std::exception_ptr first_failure;
    for (const Listing listing : listings) {
      for (const bool alternates : {false, true}) {
        try {
          Conversation changed = conversation_;
          // The built-in prompt in Hermes' form goes with results in that form.
          if (listing == Listing::BuiltIn && calls_ == reply::find_call_syntax("hermes"))
            changed.messages = with_calls_as_dialogue(changed.messages, *calls_);
          if (alternates) {
            const jinja::List before = changed.messages;
            changed.messages = with_alternating_roles(before);
            changed = with_system_shown(chat_, std::move(changed));
            if (changed.messages == before) continue;
          }
          return rendered(std::move(changed), listing);
        } catch (const Error&) {
          if (!first_failure) first_failure = std::current_exception();
        }
      }
    }
    std::rethrow_exception(first_failure);
  }

 private:
  text::MarkedText rendered(Conversation conversation, Listing listing) const {
    if (listing == Listing::TemplateWithoutNull)
      conversation = with_nullable_tools(std::move(conversation));
    if (listing == Listing::BuiltIn)
      conversation = with_tools_in_messages(chat_, std::move(conversation), *calls_);
    conversation.messages = with_calls_carried(chat_, conversation, *calls_);
    return chat_.render_marked(with_documents_shown(chat_, std::move(conversation)));
  }

  const ChatTemplate& chat_;
  const Conversation& conversation_;
  const reply::CallSyntax* calls_;
  bool is_native_;
};

}  // namespace

ChatPrompt encode_chat(const tokenizer::Tokenizer& tokenizer, const ChatTemplate& chat,
                       const Conversation& conversation, const ChatOptions& options) {
  const Renderer renderer(chat, conversation, options);
  text::MarkedText text =
      options.built_in_prompts ? renderer.text() : chat.render_marked(conversation);
  if (options.special_tokens_in_messages) text = text::MarkedText::trusted(text.string());

  const reply::ReasoningSyntax* shown =
      options.reasoning_syntax != nullptr
          ? options.reasoning_syntax
          : reply::reasoning_syntax_in(chat.source_for(conversation));
  ReplySyntax reply{renderer.calls(),
                    shown != nullptr ? shown : reply::find_reasoning_syntax("deepseek_r1")};
  const std::string_view opener = reply.reasoning->opener, closer = reply.reasoning->closer;
  if (conversation.skips_reasoning && conversation.add_generation_prompt &&
      ends_with_marker(text, opener))
    text.append("\n", true).append(closer, true).append("\n\n", true);
  reply.starts_reasoning = ends_with_marker(text, opener);
  reply.expects_reasoning =
      reply.starts_reasoning || (shown != nullptr && !ends_with_marker(text, closer));
  if (options.check_text) options.check_text(text.string());

  std::map<TokenId, bool> known;
  const auto is_control = [&](TokenId token) {
    const auto [entry, is_new] = known.try_emplace(token);
    if (is_new) entry->second = is_control_spelling(tokenizer.spelling(token), chat);
    return entry->second;
  };
  std::vector<TokenId> tokens = tokenizer.encode_marked(text, is_control, options.encoding);
  return {text.string(), std::move(tokens), reply};
}

}  // namespace chaski::chat

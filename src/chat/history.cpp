#include "chat/history.h"

#include <algorithm>
#include <cstdlib>
#include <functional>
#include <map>
#include <set>
#include <utility>

#include "base/error.h"
#include "chat/call_writer.h"
#include "chat/messages.h"

namespace chaski::chat {
namespace {

using jinja::Dict;
using jinja::List;
using jinja::Value;

// In a trial conversation, this and a number stand for each text that the template must print.
constexpr std::string_view kTrialMark = "chaski_trial_";

/// Gives calls the ids that Mistral's templates insist on, and results the id and the name of their
/// call. A result with an unknown id answers the first call that is still open.
List with_plain_ids(const List& messages) {
  List written;
  std::multimap<std::string, std::size_t> by_id;
  std::map<std::size_t, Value> open;  // the names of the calls, by their numbers
  std::size_t count = 0;
  const auto id_of = [](std::size_t number) { return fmt::format("call{:05}", number % 100'000); };
  for (Value message : messages) {
    if (List calls = calls_of(message); !calls.empty()) {
      by_id.clear();
      open.clear();
      for (Value& call : calls) {
        by_id.emplace(jinja::str(call.dict().get("id")), count);
        open[count] = call.dict().get("function").dict().get("name");
        call = with_entry(with_entry(call, "id", id_of(count++)), "type", "function");
      }
      message = with_entry(message, "tool_calls", std::move(calls));
    } else if (is_result(message) && !open.empty()) {
      auto call = open.begin();
      if (const auto named = by_id.extract(jinja::str(message.dict().get("tool_call_id")));
          named && open.contains(named.mapped()))
        call = open.find(named.mapped());
      message = with_entry(with_entry(message, "role", "tool"), "name", call->second);
      message = with_entry(message, "tool_call_id", id_of(call->first));
      open.erase(call);
    }
    written.push_back(std::move(message));
  }
  return written;
}

/// Each call gets a message of its own, and its result follows at once.
List with_single_calls(const List& messages, bool parts_text_from_calls) {
  List written;
  for (std::size_t next = 0; next < messages.size();) {
    Value message = messages[next++];
    const List calls = calls_of(message);
    if (calls.empty()) {
      written.push_back(std::move(message));
      continue;
    }
    std::multimap<std::string, Value> results;
    for (; next < messages.size() && is_result(messages[next]); ++next)
      results.emplace(jinja::str(messages[next].dict().get("tool_call_id")), messages[next]);
    if (parts_text_from_calls && content_of(message).size() > 0) {
      written.emplace_back(Dict{{"role", "assistant"}, {"content", content_of(message)}});
      message = with_entry(message, "content", "");
    }
    for (const Value& call : calls) {
      written.push_back(with_entry(message, "tool_calls", List{call}));
      message = Dict{{"role", "assistant"}, {"content", ""}};
      if (const auto result = results.extract(jinja::str(call.dict().get("id"))))
        written.push_back(result.mapped());
    }
    for (const auto& [id, result] : results) written.push_back(result);
  }
  return written;
}

List with_calls_in_content(List messages, const reply::CallSyntax& syntax) {
  for (Value& message : messages) {
    if (const List calls = calls_of(message); !calls.empty()) {
      message = with_entry(without_entry(message, "tool_calls"), "content",
                           joined(content_of(message), "\n", written_calls(syntax, calls)));
    }
  }
  return messages;
}

/// The same messages, with a numbered mark for each text. `count` is then how many there are.
List marked_for_trial(List messages, std::size_t& count) {
  const auto mark = [&] { return fmt::format("{}{}_", kTrialMark, count++); };
  for (Value& message : messages) {
    if (content_of(message).size() > 0 || is_result(message)) {
      const bool must_show = is_result(message) || !calls_of(message).empty();
      message = with_entry(message, "content", must_show ? mark() : "text");
    }
    List calls = calls_of(message);
    for (Value& call : calls) {
      call = with_entry(call, "function",
                        with_entry(call.dict().get("function"), "arguments", Dict{{"a", mark()}}));
    }
    if (!calls.empty()) message = with_entry(message, "tool_calls", std::move(calls));
  }
  return messages;
}

bool prints_all_marks(const ChatTemplate& chat, const Conversation& trial, std::size_t count) {
  try {
    const std::string text = chat.render(trial);
    std::set<std::size_t> found;
    for (auto at = text.find(kTrialMark); at != std::string::npos;
         at = text.find(kTrialMark, at + 1))
      found.insert(std::strtoull(&text[at + kTrialMark.size()], nullptr, 10));
    return static_cast<std::size_t>(std::distance(found.begin(), found.lower_bound(count))) ==
           count;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

List with_calls_carried(const ChatTemplate& chat, const Conversation& conversation,
                        const reply::CallSyntax& syntax) {
  const List& messages = conversation.messages;
  const auto is_of_a_call = [](const Value& one) {
    return is_result(one) || !calls_of(one).empty();
  };
  if (std::ranges::none_of(messages, is_of_a_call)) return messages;

  const std::vector<std::function<List(const List&)>> forms = {
      [](const List& given) { return given; },
      with_plain_ids,
      [](const List& given) { return with_single_calls(with_plain_ids(given), false); },
      [&](const List& given) { return with_calls_in_content(with_plain_ids(given), syntax); },
      [](const List& given) { return with_single_calls(with_plain_ids(given), true); },
      [&](const List& given) { return with_calls_as_dialogue(given, syntax); },
      [&](const List& given) {
        return with_alternating_roles(with_calls_as_dialogue(given, syntax));
      }};
  std::size_t count = 0;
  const List marked = marked_for_trial(messages, count);
  Conversation trial{.tools = conversation.tools.is_true() ? trial_tools() : conversation.tools,
                     .variables = conversation.variables};
  for (const auto& form : forms) {
    trial.messages = form(marked);
    if (prints_all_marks(chat, trial, count)) return form(messages);
  }
  return messages;
}

/// Results become a user's turn, together with a user's message right after them, because many
/// templates insist that the roles alternate.
List with_calls_as_dialogue(const List& messages, const reply::CallSyntax& syntax) {
  List written;
  text::MarkedText results;
  const auto end_results = [&] {
    if (results.size() > 0)
      written.emplace_back(Dict{{"role", "user"}, {"content", std::exchange(results, {})}});
  };
  for (const Value& message : with_calls_in_content(messages, syntax)) {
    if (is_result(message)) {
      text::MarkedText result = text::MarkedText::trusted("<tool_response>\n");
      result.append(content_of(message)).append("\n</tool_response>", true);
      results = joined(std::move(results), "\n", result);
    } else if (results.size() > 0 && has_role(message, "user")) {
      written.push_back(with_entry(
          message, "content", joined(std::exchange(results, {}), "\n\n", content_of(message))));
    } else {
      end_results();
      written.push_back(message);
    }
  }
  end_results();
  return written;
}

List with_alternating_roles(const List& messages) {
  text::MarkedText system, run;
  List turns;
  for (const Value& message : messages) {
    if (has_role(message, "system")) {
      system = joined(std::move(system), "\n\n", content_of(message));
    } else {
      turns.push_back(message);
    }
  }
  List written;
  if (system.size() > 0) written.emplace_back(Dict{{"role", "system"}, {"content", system}});
  if (turns.empty() || !has_role(turns[0], "user"))
    written.emplace_back(Dict{{"role", "user"}, {"content", ""}});
  for (std::size_t index = 0; index < turns.size(); ++index) {
    const Value& message = turns[index];
    run = joined(std::move(run), "\n\n", content_of(message));
    const bool goes_on = index + 1 < turns.size() && !is_result(message) &&
                         calls_of(message).empty() &&
                         turns[index + 1].dict().get("role") == message.dict().get("role");
    if (!goes_on) written.push_back(with_entry(message, "content", std::exchange(run, {})));
  }
  return written;
}

}  // namespace chaski::chat

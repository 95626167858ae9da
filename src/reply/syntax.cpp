#include "reply/syntax.h"

#include <algorithm>

#include "text/python_strings.h"

namespace chaski::reply {
namespace {

using Spelling = Notation::Kind;

constexpr Pattern kBeforeJsonName = R"(~{~"name"~: ")";
constexpr Pattern kBeforeArguments = R"(~, "arguments"~: )";
constexpr Pattern kBeforeParameters = R"(~, "parameters"~: )";

/// A JSON list of calls, each with a name and arguments.
CallSyntax json_list(CallSyntax syntax) {
  syntax.start = "~[";
  syntax.before_name = kBeforeJsonName;
  syntax.name_end = "\"";
  syntax.after_name = {kBeforeArguments};
  syntax.after_arguments = {"~}", R"(~, "id"~: "#"~})"};
  syntax.separator = "~, ";
  if (syntax.closers[0].empty()) syntax.closers = {"~]"};
  return syntax;
}

// Where a template has the signs of several, the first one wins.
std::vector<CallSyntax> all_call_syntaxes() {
  const std::vector<std::string_view> bare_json = {R"({"name": ")", R"({"name":")",
                                                   R"({"type": "function", "name": ")"};
  return {
      {.names = {"openai", "harmony"},
       .signs = {{"<|channel|>", "commentary"}},
       .openers = {"to=functions."},
       .after_name = {"~<|channel|>commentary json<|message|>",
                      "~<|channel|>commentary <|constrain|>json<|message|>",
                      "~<|channel|>commentary<|message|>", " <|constrain|>json<|message|>",
                      " json<|message|>", "~<|message|>"},
       .ends_reply = true},
      {.names = {"gemma4"},
       .signs = {{"<|tool_call>"}},
       .openers = {"<|tool_call>"},
       .before_name = "~call:",
       .notation = {.kind = Spelling::Gemma, .quote = R"(<|"|>)"},
       .after_arguments = {"~<tool_call|>"}},
      {.names = {"seed_oss"},
       .signs = {{"<seed:tool_call>"}},
       .openers = {"<seed:tool_call>"},
       .before_name = "\n<function=",
       .name_end = ">",
       .notation = {Spelling::Tagged, "\n<parameter=", ">", "</parameter>"},
       .after_arguments = {"\n</function>\n</seed:tool_call>"}},
      {.names = {"qwen3_xml", "qwen3_coder"},
       .signs = {{"<tool_call>", "<function=", "<parameter="}},
       .openers = {"<tool_call>"},
       .openers_in_reasoning = {"<tool_call>\n<function="},
       .before_name = "\n<function=",
       .name_end = ">",
       .notation = {Spelling::Tagged, "\n<parameter=", ">", "</parameter>", true},
       .after_arguments = {"\n</function>\n</tool_call>"}},
      {.names = {"glm45", "glm47"},
       .signs = {{"<tool_call>", "<arg_key>"}},
       .openers = {"<tool_call>"},
       .before_name = "~",
       .notation = {Spelling::Tagged, "\n<arg_key>", "</arg_key>\n<arg_value>", "</arg_value>"},
       .after_arguments = {"\n</tool_call>"}},
      {.names = {"minimax_m2"},
       .signs = {{"<minimax:tool_call>"}},
       .openers = {"<minimax:tool_call>"},
       .before_name = "\n<invoke name=\"",
       .name_end = "\">",
       .notation = {Spelling::Tagged, "\n<parameter name=\"", "\">", "</parameter>"},
       .after_arguments = {"\n</invoke>"},
       .separator = "~",
       .closers = {"\n</minimax:tool_call>"}},
      {.names = {"minicpm5"},
       .signs = {{"<function name=", "<param name="}},
       .openers = {"<function name=\""},
       .name_end = "\">",
       .notation = {Spelling::Tagged, "~<param name=\"", "\">", "</param>"},
       .after_arguments = {"~</function>"}},
      {.names = {"deepseek_v3"},
       .signs = {{"<｜tool▁call▁begin｜>", "```json"}},
       .openers = {"<｜tool▁calls▁begin｜>"},
       .before_name = "~<｜tool▁call▁begin｜>function<｜tool▁sep｜>",
       .after_name = {"\n```json\n"},
       .after_arguments = {"\n```~<｜tool▁call▁end｜>"},
       .separator = "\n",
       .closers = {"~<｜tool▁calls▁end｜>"}},
      {.names = {"deepseek_v31"},
       .signs = {{"<｜tool▁call▁begin｜>"}},
       .openers = {"<｜tool▁calls▁begin｜>"},
       .before_name = "~<｜tool▁call▁begin｜>",
       .name_end = "<｜tool▁sep｜>",
       .after_arguments = {"~<｜tool▁call▁end｜>"},
       .separator = "~",
       .closers = {"~<｜tool▁calls▁end｜>"}},
      {.names = {"kimi_k2"},
       .signs = {{"<|tool_calls_section_begin|>"}},
       .openers = {"<|tool_calls_section_begin|>"},
       .before_name = "~<|tool_call_begin|>~functions.",
       .name_end = ":",
       .after_name = {"#~<|tool_call_argument_begin|>"},
       .after_arguments = {"~<|tool_call_end|>"},
       .separator = "~",
       .closers = {"~<|tool_calls_section_end|>"}},
      {.names = {"mistral_args"},
       .signs = {{"[TOOL_CALLS]", "[ARGS]"}},
       .openers = {"[TOOL_CALLS]"},
       .after_name = {"[ARGS]", "[CALL_ID]#[ARGS]"}},
      json_list({.names = {"mistral"}, .signs = {{"[TOOL_CALLS]"}}, .openers = {"[TOOL_CALLS]"}}),
      json_list({.names = {"phi4_mini_json"},
                 .signs = {{"<|tool|>", "<|/tool|>"}},
                 .openers = {"<|tool_call|>"},
                 .leading_openers = {R"([{"name": ")", R"([{"name":")", R"(functools[{"name": ")"},
                 .closers = {"~]~<|/tool_call|>", "~]"}}),
      json_list({.names = {"granite"},
                 .signs = {{"<|start_of_role|>", "<|tool_call|>"}},
                 .openers = {"<|tool_call|>", "<tool_call>"},
                 .leading_openers = {R"([{"name": ")", R"([{"name":")"}}),
      json_list({.names = {"nemotron_json"},
                 .signs = {{"<TOOLCALL>"}},
                 .openers = {"<TOOLCALL>"},
                 .closers = {"~]~</TOOLCALL>"}}),
      json_list({.names = {"jamba", "apriel"},
                 .signs = {{"<tool_calls>"}},
                 .openers = {"<tool_calls>"},
                 .closers = {"~]~</tool_calls>"}}),
      {.names = {"functionary"},
       .signs = {{"<function=", "</function>"}},
       .openers = {"<function="},
       .name_end = ">",
       .after_arguments = {"~</function>"}},
      {.names = {"pythonic", "llama4_pythonic", "lfm2"},
       .signs = {{"<|tool_call_start|>"}, {"<|tool_response_start|>"}, {"[func_name1("}},
       .openers = {"<|tool_call_start|>", "<|python_start|>"},
       .leading_openers = {"["},
       .start = "~[",
       .before_name = "~",
       .name_end = "(",
       .notation = {Spelling::Python},
       .separator = "~, ",
       .closers = {"~]~<|tool_call_end|>", "~]~<|python_end|>", "~]"}},
      {.names = {"hermes", "granite4"},
       .signs = {{"<tool_call>"}},
       .openers = {"<tool_call>"},
       .before_name = "\n{~\"name\"~: \"",
       .name_end = "\"",
       .after_name = {kBeforeArguments},
       .after_arguments = {"~}\n</tool_call>"}},
      {.names = {"llama3_json", "llama4_json"},
       .signs = {{"<|python_tag|>"}, {R"({"name": )", R"("parameters": )"}},
       .openers = {"<|python_tag|>"},
       .leading_openers = bare_json,
       .before_name = kBeforeJsonName,
       .name_end = "\"",
       .after_name = {kBeforeParameters, kBeforeArguments},
       .after_arguments = {"~}"},
       .separator = "~; "},
      // For a template that lists the tools and gives no hint of a syntax.
      {.names = {"hermes_or_json"},
       .openers = {"<tool_call>"},
       .leading_openers = bare_json,
       .before_name = "\n{~\"name\"~: \"",
       .name_end = "\"",
       .after_name = {kBeforeArguments, kBeforeParameters},
       .after_arguments = {"~}\n</tool_call>", "~}"}},
  };
}

bool holds(std::string_view source, std::string_view part) {
  return text::find_in(source, part) != std::string_view::npos;
}

template <typename Syntax>
const Syntax* first_where(std::span<const Syntax> all, const auto& matches) {
  const auto found = std::ranges::find_if(all, matches);
  return found == all.end() ? nullptr : &*found;
}

template <typename Syntax>
const Syntax* syntax_named(std::span<const Syntax> all, std::string_view name) {
  return first_where(all,
                     [&](const Syntax& one) { return std::ranges::count(one.names, name) > 0; });
}

}  // namespace

std::span<const CallSyntax> call_syntaxes() {
  static const std::vector<CallSyntax> all = all_call_syntaxes();
  return all;
}

std::span<const ReasoningSyntax> reasoning_syntaxes() {
  static const std::vector<ReasoningSyntax> all = {
      {{"openai_gptoss"},
       "<|channel|>",
       "<|channel|>analysis<|message|>",
       "<|end|>",
       {"<|start|>assistant", "<|channel|>final", "<|channel|>commentary", "<|channel|>analysis",
        "<|constrain|>json", "<|message|>", "<|end|>"}},
      {{"gemma4"}, "<|channel>", "<|channel>thought", "<channel|>"},
      {{"mistral"}, "[THINK]", "[THINK]", "[/THINK]"},
      {{"seed_oss"}, "<seed:think>", "<seed:think>", "</seed:think>"},
      {{"deepseek_r1", "deepseek_v3", "qwen3", "glm45", "kimi_k2", "minimax_m2", "nemotron_v3"},
       "think>",
       "<think>",
       "</think>"},
  };
  return all;
}

const CallSyntax* find_call_syntax(std::string_view name) {
  return syntax_named(call_syntaxes(), name);
}

const ReasoningSyntax* find_reasoning_syntax(std::string_view name) {
  return syntax_named(reasoning_syntaxes(), name);
}

const CallSyntax* call_syntax_in(std::string_view template_source) {
  const auto holds_all = [&](const std::vector<std::string_view>& texts) {
    return std::ranges::all_of(texts,
                               [&](std::string_view one) { return holds(template_source, one); });
  };
  return first_where(call_syntaxes(), [&](const CallSyntax& syntax) {
    return std::ranges::any_of(syntax.signs, holds_all);
  });
}

const ReasoningSyntax* reasoning_syntax_in(std::string_view template_source) {
  return first_where(reasoning_syntaxes(), [&](const ReasoningSyntax& syntax) {
    return holds(template_source, syntax.sign);
  });
}

std::vector<std::string_view> texts_of(const CallSyntax& syntax) {
  const Notation& notation = syntax.notation;
  std::vector<std::string_view> texts = {syntax.start,       syntax.before_name, syntax.name_end,
                                         syntax.separator,   notation.key_start, notation.key_end,
                                         notation.value_end, notation.quote};
  for (const Patterns* some :
       {&syntax.openers, &syntax.after_name, &syntax.after_arguments, &syntax.closers})
    texts.insert(texts.end(), some->begin(), some->end());
  return texts;
}

std::vector<std::string_view> texts_of(const ReasoningSyntax& syntax) {
  std::vector<std::string_view> texts = syntax.headers;
  texts.insert(texts.end(), {syntax.opener, syntax.closer});
  return texts;
}

}  // namespace chaski::reply

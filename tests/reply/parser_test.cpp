#include "reply/parser.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "chat/call_writer.h"
#include "chat/jinja/spelling.h"
#include "grammar/compiler.h"
#include "grammar/reply_check.h"

namespace chaski::reply {

void PrintTo(const Event& event, std::ostream* out) {  // NOLINT: GoogleTest looks for this name
  *out << static_cast<int>(event.kind) << ": " << event.text;
}

namespace {

using enum Event::Kind;
using Events = std::vector<Event>;

constexpr const char* kParameters = R"({"type": "object", "required": ["a"], "properties": {
    "a": {"type": "string"}, "b": {"type": ["integer", "null"]}, "c": {"type": "boolean"},
    "d": {"type": "object"}, "e": {"anyOf": [{"type": "string"}, {"type": "null"}]}}})";

StructuredOutput format_with(std::string_view calls, std::string_view reasoning = "deepseek_r1") {
  return {.tools = {{"f", kParameters}, {"f_all", R"({"type": "object", "properties": {}})"}},
          .parallel_tool_calls = true,
          .requires_call = false,
          .call_syntax = std::string(calls),
          .reasoning_syntax = std::string(reasoning)};
}

/// Also checks that every size of piece gives the same events.
Events events_of(std::string_view reply, const StructuredOutput& format) {
  const auto layout = std::make_shared<Layout>(format);
  Events whole = Parser(layout).push(reply, true);
  for (std::size_t size = 1; size < std::min<std::size_t>(reply.size(), 12); ++size) {
    Parser parser(layout);
    Events joined;
    for (std::size_t at = 0; at < reply.size(); at += size) {
      for (const auto& [kind, text] :
           parser.push(reply.substr(at, size), at + size >= reply.size()))
        append_event(joined, kind, text);
    }
    EXPECT_EQ(joined, whole) << "in pieces of " << size;
  }
  return whole;
}

bool may_say(std::string_view reply, const StructuredOutput& format) {
  static const auto bytes =
      std::make_shared<tokenizer::Tokenizer>(tokenizer::Tokenizer::of_bytes());
  static grammar::Compiler compiler(bytes, bytes->size());
  const auto matcher = compiler.matcher_for(format);
  grammar::Matcher::State state = grammar::Matcher::kStart;
  for (const unsigned char byte : reply) state = matcher->after(state, byte);
  return matcher->may_end(state) && (matcher->is_exact() || !grammar::find_miss(format, reply));
}

std::string written(const CallSyntax& syntax, const Events& events) {
  jinja::List calls;
  for (std::size_t at = 0; at < events.size(); at += 2) {
    const jinja::Dict function = {{"name", events[at].text},
                                  {"arguments", jinja::from_json(events[at + 1].text).value()}};
    calls.emplace_back(jinja::Dict{{"function", function}});
  }
  return chat::written_calls(syntax, calls).string();
}

TEST(ReplySyntaxes, TheParserAndTheGrammarTakeWhatTheWriterWrites) {
  for (const CallSyntax& syntax : call_syntaxes()) {
    SCOPED_TRACE(syntax.names[0]);
    Events calls = {{Call, "f"},
                    {Arguments, R"({"a": "12\n<é \"\\ '}", "b": null, "c": true, )"
                                R"("d": {"k": [1.5, "x", false]}, "e": "null?"})"}};
    if (!syntax.ends_reply) calls.insert(calls.end(), {{Call, "f_all"}, {Arguments, "{}"}});
    const std::string text = written(syntax, calls);
    StructuredOutput format = format_with(syntax.names[0]);
    calls.insert(calls.begin(), {{Reasoning, "a < b"}, {Text, "So."}});
    EXPECT_EQ(events_of("<think>\na < b\n</think>\n\nSo.\n" + text, format), calls);
    EXPECT_TRUE(may_say("<think>\na < b\n</think>\n\nSo.\n" + text, format));
    EXPECT_TRUE(may_say("Nothing but text <, [ and {", format));

    format.requires_call = true;
    EXPECT_TRUE(may_say(text, format));
    EXPECT_TRUE(may_say("<think>a</think>\n" + text, format));
    EXPECT_FALSE(may_say("<think>a</think>\n", format));
    EXPECT_FALSE(may_say("So." + text, format));
    format.parallel_tool_calls = false;
    EXPECT_EQ(may_say(text, format), syntax.ends_reply);
  }
}

TEST(ReplySyntaxes, ACallThatIsOpenedMustBeValid) {
  for (const CallSyntax& syntax : call_syntaxes()) {
    SCOPED_TRACE(syntax.names[0]);
    const StructuredOutput format = format_with(syntax.names[0]);
    const auto may_call = [&](const char* name, const char* arguments) {
      return may_say("So.\n" + written(syntax, {{Call, name}, {Arguments, arguments}}), format);
    };
    EXPECT_TRUE(may_call("f", R"({"a": "", "c": false, "b": 2})"));
    EXPECT_FALSE(may_call("g", "{}"));
    EXPECT_FALSE(may_call("f", "{}"));
    EXPECT_FALSE(may_call("f", R"({"a": "x", "b": 1.5})"));
    EXPECT_FALSE(may_call("f", R"({"a": "x", "z": 1})"));
    EXPECT_FALSE(may_say("So.\n" + std::string(syntax.openers[0]), format));
  }
}

TEST(ReplyParser, ReadsCallsThatNoMarkerOpens) {
  const Events two = {
      {Call, "f"}, {Arguments, R"({"a": ";'"})"}, {Call, "f_all"}, {Arguments, "{}"}};
  for (const auto& [syntax, reply] :
       {std::pair(
            "llama3_json",
            R"( {"name": "f", "parameters": {"a": ";'"}}; {"name": "f_all", "parameters": {}})"),
        {"pythonic", R"([f(a=";'"), f_all()])"},
        {"granite",
         R"([{"name": "f", "arguments": {"a":";'"}},{"name":"f_all","arguments":{}}])"}}) {
    EXPECT_EQ(events_of(reply, format_with(syntax)), two);
    EXPECT_TRUE(may_say(reply, format_with(syntax))) << syntax;
  }
  EXPECT_EQ(events_of(R"([f(a=';\''), f_all()])", format_with("pythonic")), two);
}

TEST(ReplyParser, ReadsChannels) {
  const StructuredOutput format = format_with("openai", "openai_gptoss");
  const std::string thought = "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant";
  const std::string answer = thought + "<|channel|>final<|message|>Yes.";
  EXPECT_EQ(events_of(answer, format), (Events{{Reasoning, "Hm."}, {Text, "Yes."}}));
  const std::string call =
      thought + "<|channel|>commentary to=functions.f_all <|constrain|>json<|message|>{}";
  EXPECT_EQ(events_of(call, format),
            (Events{{Reasoning, "Hm."}, {Call, "f_all"}, {Arguments, "{}"}}));
  EXPECT_TRUE(may_say(call, format));
  EXPECT_TRUE(may_say(answer, {.choice = {"Yes."}, .reasoning_syntax = "openai_gptoss"}));
}

TEST(ReplyParser, OnlyAWholeHeadOpensACallInsideReasoning) {
  StructuredOutput format = format_with("qwen3_xml");
  format.starts_reasoning = true;
  const std::string reply =
      "Use <tool_call> tags.\n<tool_call>\n<function=f_all>\n</function>\n</tool_call>";
  EXPECT_EQ(events_of(reply, format),
            (Events{{Reasoning, "Use <tool_call> tags."}, {Call, "f_all"}, {Arguments, "{}"}}));
  EXPECT_TRUE(may_say(reply, format));
}

TEST(ReplyParser, LeavesEverythingElseAsItWas) {
  for (const char* reply :
       {" <thin", "a <think>b</think> ", R"( {"name": "Ana"})", R"({"name": "f g"})",
        "a \n<tool_call>oops</tool_call> b", "<tool_call>{\"name\": ", "<<tool"}) {
    EXPECT_EQ(events_of(reply, format_with("hermes_or_json")), (Events{{Text, reply}}));
  }
}

TEST(ReplyParser, NoMarkerCountsInsideAFormattedAnswer) {
  StructuredOutput format = format_with("hermes");
  format.json_schema = "{}";
  const std::string reply = R"(['<tool_call>{"name": "f_all", "arguments": {}}'])";
  EXPECT_EQ(events_of(reply, format), (Events{{Text, reply}}));
}

TEST(ReplyParser, KnowsWhenACallIsCutShort) {
  for (const char* syntax : {"hermes", "qwen3_xml", "gemma4", "pythonic"}) {
    const std::string text =
        written(*find_call_syntax(syntax), {{Call, "f"}, {Arguments, R"({"a": "Lima"})"}});
    Parser parser(std::make_shared<Layout>(format_with(syntax)));
    EXPECT_EQ(parser.push(text.substr(0, text.find("Lima") + 2), false),
              (Events{{Call, "f"}, {Arguments, R"({"a": "Li)"}}));
    EXPECT_THAT(parser.push("", true), ::testing::IsEmpty());
    EXPECT_TRUE(parser.is_in_call());
  }
}

}  // namespace
}  // namespace chaski::reply

#include "base/error.h"
#include "fuzz/fuzz.h"
#include "grammar/reply_check.h"
#include "reply/parser.h"

// A byte for the syntax of calls, one for that of reasoning, one for the size of a piece, and a
// reply.
void chaski::testing::fuzz(std::string_view input) {
  if (input.size() < 3) return;
  const auto chosen = [&](int index, const auto& syntaxes) {
    return std::string(
        syntaxes[static_cast<unsigned char>(input[index]) % syntaxes.size()].names[0]);
  };
  const StructuredOutput format{
      .tools = {{"f", R"({"properties": {"a": {"type": "string"}, "b": {"type": "array"}}})"},
                {"fg", "{}"}},
      .call_syntax = chosen(0, reply::call_syntaxes()),
      .reasoning_syntax = chosen(1, reply::reasoning_syntaxes()),
      .starts_reasoning = input[2] % 2 == 1};
  const std::size_t size = 1 + static_cast<unsigned char>(input[2]) / 32;
  const std::string_view text = input.substr(3);

  const auto layout = std::make_shared<reply::Layout>(format);
  reply::Parser parser(layout);
  std::vector<reply::Event> joined;
  for (std::size_t at = 0; at < text.size(); at += size) {
    for (const auto& [kind, piece] : parser.push(text.substr(at, size), at + size >= text.size()))
      reply::append_event(joined, kind, piece);
  }
  ensure(joined == reply::Parser(layout).push(text, true), "the cuts of a reply change no event");
  grammar::find_miss(format, text);
}

#include "grammar/compiler.h"

#include <algorithm>
#include <array>
#include <string>
#include <utility>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "grammar/regex.h"
#include "grammar/schema/schema.h"
#include "text/utf8.h"

namespace chaski::grammar {
namespace {

constexpr int kMaxCalls = 16;
// The parsed schema and the compiler's own lists, for each byte of the source.
constexpr std::size_t kScratchPerSourceByte = 64;
// The records of a matcher's account and of its place among the kept.
constexpr std::size_t kRecordBytes = 512;

/// As chat::ReplyParser reads Llama's calls.
Term add_calls(const StructuredOutput& format, Grammar& grammar) {
  JsonTerms json(grammar);
  std::vector<Term> calls;
  for (const auto& [name, parameters] : format.tools) {
    try {
      const std::string start =
          fmt::format(R"({{"name": {}, "arguments": )", nlohmann::json(name).dump());
      calls.push_back(grammar.sequence(
          {grammar.literal(start), add_schema(parameters, json, grammar), grammar.literal("}")}));
    } catch (const Error& error) {
      fail("{:.100}: {}", name, error.what());
    }
  }
  const Term call = grammar.choice(calls);
  const Term more = grammar.sequence({grammar.literal("; "), call});
  return grammar.sequence(
      {call, grammar.repeat(more, 0, format.parallel_tool_calls ? kMaxCalls - 1 : 0)});
}

Term add_format(const StructuredOutput& format, Grammar& grammar) {
  if (format.regex) return add_regex(*format.regex, false, grammar).term;
  if (!format.tools.empty()) return add_calls(format, grammar);
  if (format.json_schema) {
    JsonTerms json(grammar);
    return add_schema(*format.json_schema, json, grammar);
  }
  std::vector<Term> choices(format.choice.size());
  std::ranges::transform(format.choice, choices.begin(),
                         [&](const std::string& text) { return grammar.literal(text); });
  return grammar.choice(choices);
}

const char* field_of(const StructuredOutput& format) {
  if (format.json_schema) return "json_schema";
  if (format.regex) return "regex";
  return format.tools.empty() ? "choice" : "tools";
}

/// Checks the format, and returns a text that no other format has.
std::string source_of(const StructuredOutput& format) {
  const std::array given = {format.json_schema.has_value(), format.regex.has_value(),
                            !format.choice.empty(), !format.tools.empty()};
  if (std::ranges::count(given, true) > 1)
    fail("it has more than one of a schema, a regex, choices and required tools");
  std::string source = fmt::format("{} {} ", field_of(format), format.parallel_tool_calls);
  const std::size_t max_size = source.size() + kMaxSourceBytes + 1;
  const auto append = [&](std::string_view text) {
    if (source.size() + text.size() >= max_size) fail("it has more than {} bytes", kMaxSourceBytes);
    if (text::find_invalid_utf8(text)) fail("it is not UTF-8");
    source.append(text) += '\xFF';  // No UTF-8 has this byte.
  };
  if (format.json_schema) append(*format.json_schema);
  if (format.regex) append(*format.regex);
  for (const std::string& text : format.choice) append(text);
  for (const auto& [name, parameters] : format.tools) {
    append(name);
    append(parameters);
  }
  return source;
}

}  // namespace

std::shared_ptr<Matcher> Compiler::matcher_for(const StructuredOutput& format) {
  if (format.allows_anything()) return nullptr;
  try {
    const std::string source = source_of(format);
    if (std::shared_ptr<Matcher> known = budget_->find(source)) return known;
    return compile(format, source);
  } catch (const Error& error) {
    fail_field(field_of(format), "cannot be enforced: {}", error.what());
  }
}

std::shared_ptr<Matcher> Compiler::compile(const StructuredOutput& format,
                                           const std::string& source) {
  std::shared_ptr<const TokenIndex> tokens = index();
  const auto account = std::make_shared<Account>(budget_);
  const std::size_t scratch = kScratchPerSourceByte * source.size();
  account->charge(sizeof(Matcher) + kRecordBytes + scratch);
  std::pmr::string key(source, account->kept());
  Grammar grammar(account->kept());
  const Term root = add_format(format, grammar);
  account->refund(scratch);
  auto matcher = std::make_shared<Matcher>(std::move(grammar), root, std::move(tokens), account);
  budget_->keep(account, std::move(key), matcher);
  return matcher;
}

std::shared_ptr<const TokenIndex> Compiler::index() {
  std::call_once(indexed_, [&] {
    std::vector<std::string> tokens(vocabulary_);
    for (TokenId token = 0; token < vocabulary_; ++token) {
      if (!tokenizer_->is_special(token)) tokens[token] = tokenizer_->bytes_of(token);
    }
    index_ = std::make_shared<TokenIndex>(std::move(tokens));
  });
  return index_;
}

}  // namespace chaski::grammar

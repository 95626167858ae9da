#include "grammar/compiler.h"

#include <algorithm>
#include <array>
#include <string>
#include <utility>

#include "base/error.h"
#include "grammar/free_text.h"
#include "grammar/replies.h"
#include "text/utf8.h"

namespace chaski::grammar {
namespace {

// Of all tools together. Each one's schema is compiled by itself.
constexpr std::size_t kMaxToolsBytes = 1 << 20;
// The parsed schema and the compiler's own lists, for each byte of the source.
constexpr std::size_t kScratchPerSourceByte = 64;
// The records of a matcher's account and of its place among the kept.
constexpr std::size_t kRecordBytes = 512;

const char* field_of(const StructuredOutput& format) {
  if (format.json_schema) return "json_schema";
  if (format.regex) return "regex";
  return format.choice.empty() ? "tools" : "choice";
}

/// Checks the format, and returns a text that no other format has.
std::string source_of(const StructuredOutput& format, bool follows_parameters) {
  const std::array given = {format.json_schema.has_value(), format.regex.has_value(),
                            !format.choice.empty(), !format.tools.empty() && format.requires_call};
  if (std::ranges::count(given, true) > 1)
    fail("it has more than one of a schema, a regex, choices and required tools");
  std::string source =
      fmt::format("{} {} {} {} {} {} {} {} ", field_of(format), format.choice.size(),
                  format.parallel_tool_calls, format.requires_call, follows_parameters,
                  format.starts_reasoning, format.call_syntax, format.reasoning_syntax);
  std::size_t limit = kMaxSourceBytes, start = source.size();
  const auto append = [&](std::string_view text) {
    if (source.size() + text.size() > start + limit) fail("it has more than {} bytes", limit);
    if (text::find_invalid_utf8(text)) fail("it is not UTF-8");
    source.append(text) += '\xFF';  // No UTF-8 has this byte.
  };
  if (format.json_schema) append(*format.json_schema);
  if (format.regex) append(*format.regex);
  for (const std::string& text : format.choice) append(text);
  limit = kMaxToolsBytes;
  start = source.size();
  for (const auto& [name, parameters] : format.tools) {
    if (name.empty()) fail("a tool has no name");
    append(name);
    if (follows_parameters) append(parameters);
  }
  return source;
}

}  // namespace

std::shared_ptr<Matcher> Compiler::matcher_for(const StructuredOutput& format) {
  if (format.allows_anything()) return nullptr;
  try {
    try {
      return find_or_compile(format, true);
    } catch (const Error&) {
      if (format.tools.empty() || format.requires_call) throw;
      return find_or_compile(format, false);
    }
  } catch (const Error& error) {
    fail_field(field_of(format), "cannot be enforced: {}", error.what());
  }
}

std::shared_ptr<Matcher> Compiler::find_or_compile(const StructuredOutput& format,
                                                   bool follows_parameters) {
  const std::string source = source_of(format, follows_parameters);
  if (std::shared_ptr<Matcher> known = budget_->find(source)) return known;
  std::shared_ptr<const TokenIndex> tokens = index();
  const auto account = std::make_shared<Account>(budget_);
  const std::size_t scratch = kScratchPerSourceByte * std::min(source.size(), kMaxSourceBytes);
  account->charge(sizeof(Matcher) + kRecordBytes + scratch);
  std::pmr::string key(source, account->kept());
  Grammar grammar(account->kept());
  const auto [root, is_exact] = add_reply(format, follows_parameters, grammar);
  account->refund(scratch);
  auto matcher =
      std::make_shared<Matcher>(std::move(grammar), root, std::move(tokens), account, is_exact);
  budget_->keep(account, std::move(key), matcher);
  return matcher;
}

std::shared_ptr<const TokenIndex> Compiler::index() {
  std::call_once(indexed_, [&] {
    std::vector<std::string> tokens(vocabulary_);
    for (TokenId token = 0; token < vocabulary_; ++token) {
      const std::string_view bytes = tokenizer_->bytes_of(token);
      if (bytes.empty() || bytes.find(kBeforeSpecialToken) != std::string_view::npos) continue;
      if (tokenizer_->is_special(token)) tokens[token] = kBeforeSpecialToken;
      tokens[token] += bytes;
    }
    index_ = std::make_shared<TokenIndex>(std::move(tokens));
  });
  return index_;
}

}  // namespace chaski::grammar

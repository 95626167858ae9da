#include "engine/prepared_request.h"

#include <algorithm>
#include <string_view>
#include <utility>

#include <fmt/format.h>

#include "base/units.h"
#include "engine/decoding/reply_text.h"
#include "reply/syntax.h"
#include "text/python_strings.h"
#include "tokenizer/tokenizer.h"

namespace chaski::engine {
namespace {

// What a list's or a map's entry takes besides its contents.
constexpr std::uint64_t kEntryBytes = 64;

template <typename T>
void sort_and_deduplicate(std::vector<T>& values) {
  std::ranges::sort(values);
  values.erase(std::unique(values.begin(), values.end()), values.end());
}

/// A word has other tokens after a space than at the start of a line.
void add_spellings(const tokenizer::Tokenizer& tokenizer, std::string_view word,
                   std::vector<std::vector<TokenId>>& sequences) {
  const auto encode = [&](std::string_view before, std::string_view text) {
    return tokenizer.encode(fmt::format("{}{}", before, text), {.add_special = false});
  };
  sequences.push_back(encode("", word));
  for (const auto& [context, space] : {std::pair("\n", ""), {"a", " "}}) {
    const std::vector<TokenId> before = encode(context, "");
    const std::vector<TokenId> both =
        encode(std::string(context) + space, text::strip_left(word, " "));
    const auto [left, own] = std::ranges::mismatch(before, both);
    if (left == before.end()) sequences.emplace_back(own, both.end());
  }
  std::erase(sequences, std::vector<TokenId>());
}

/// A reply's text leaves special tokens out, so a stop that spells some gets a second pattern, with
/// their markers in place of their spellings.
void add_marked_pattern(const tokenizer::Tokenizer& tokenizer, const std::string& stop,
                        PreparedSampling& prepared) {
  std::string bytes = stop;
  for (const TokenId token : tokenizer.encode(stop, {.add_special = false})) {
    if (!tokenizer.is_special(token)) continue;
    const std::string_view spelling = tokenizer.bytes_of(token);
    const std::size_t start = bytes.find(spelling);
    if (spelling.empty() || start == std::string::npos) continue;
    bytes.replace(start, spelling.size(), ReplyText::marker_of(token));
    prepared.special_tokens_in_stops.push_back(token);
  }
  if (bytes != stop) prepared.stops.push_back({stop, std::move(bytes)});
}

/// The special tokens that mark the reasoning and the calls of a reply.
std::vector<TokenId> markers_of(const StructuredOutput& format,
                                const tokenizer::Tokenizer& tokenizer) {
  std::vector<TokenId> tokens;
  const auto add = [&](const auto* syntax) {
    if (syntax == nullptr) return;
    for (const std::string_view text : reply::texts_of(*syntax)) {
      for (const TokenId token : tokenizer.encode(text, {.add_special = false})) {
        if (tokenizer.is_special(token) &&
            text.find(tokenizer.bytes_of(token)) != std::string_view::npos)
          tokens.push_back(token);
      }
    }
  };
  add(reply::find_reasoning_syntax(format.reasoning_syntax));
  if (!format.tools.empty()) add(reply::find_call_syntax(format.call_syntax));
  sort_and_deduplicate(tokens);
  return tokens;
}

}  // namespace

std::uint64_t PreparedSampling::bytes() const {
  std::uint64_t total = sizeof *this + params.logit_bias.size() * kEntryBytes +
                        (allowed_mask.size() + params.allowed_token_ids.capacity() +
                         params.stop_token_ids.capacity()) *
                            sizeof(TokenId);
  for (const auto* sequences : {&params.bad_sequences, &params.stop_sequences}) {
    for (const std::vector<TokenId>& tokens : *sequences)
      total += kEntryBytes + tokens.capacity() * sizeof(TokenId);
  }
  for (const auto* texts : {&params.stop, &params.bad_words, &params.structured_output.choice}) {
    for (const std::string& text : *texts) total += kEntryBytes + text.size();
  }
  for (const auto& [stop, pattern] : stops) total += 2 * kEntryBytes + stop.size() + pattern.size();
  const StructuredOutput& format = params.structured_output;
  for (const auto& [name, parameters] : format.tools)
    total += 2 * kEntryBytes + name.size() + parameters.size();
  return total + (format.json_schema ? format.json_schema->size() : 0) +
         (format.regex ? format.regex->size() : 0);
}

void PreparedRequest::set_prompt(std::vector<TokenId> tokens) {
  prompt = std::move(tokens);
  prompt.shrink_to_fit();
  if (sampling().repetition_penalty == 1) return;
  penalised_tokens = prompt;
  sort_and_deduplicate(penalised_tokens);
  penalised_tokens.shrink_to_fit();
}

PreparedRequest prepare(Request request, const tokenizer::Tokenizer* tokenizer, int vocabulary,
                        std::shared_ptr<grammar::Matcher> matcher) {
  PreparedSampling prepared{std::move(request.sampling), std::move(matcher)};
  SamplingParams& params = prepared.params;
  for (const std::string& word : params.bad_words)
    add_spellings(*tokenizer, word, params.bad_sequences);
  sort_and_deduplicate(params.bad_sequences);

  for (const std::string& stop : params.stop) {
    prepared.stops.push_back({stop, stop});
    if (params.skip_special_tokens) add_marked_pattern(*tokenizer, stop, prepared);
  }
  sort_and_deduplicate(prepared.special_tokens_in_stops);
  if (tokenizer != nullptr) prepared.markers = markers_of(params.structured_output, *tokenizer);

  if (!params.allowed_token_ids.empty()) prepared.allowed_mask.resize(divide_up(vocabulary, 32));
  for (const TokenId token : params.allowed_token_ids)
    prepared.allowed_mask[token / 32] |= 1U << token % 32;

  PreparedRequest result{.prepared = std::make_shared<PreparedSampling>(std::move(prepared)),
                         .priority = request.priority,
                         .cache_salt = std::move(request.cache_salt),
                         .adapter = std::move(request.adapter),
                         .pooling = request.pooling};
  result.set_prompt(std::move(request.prompt));
  return result;
}

}  // namespace chaski::engine

#include "engine/pooling/prompts.h"

#include <algorithm>

#include <fmt/ranges.h>

#include "base/error.h"
#include "chat/prompt.h"
#include "model/model.h"
#include "text/utf8.h"
#include "tokenizer/definition.h"

namespace chaski::engine {
namespace {

// A text with more bytes than this for each token of the context is refused before it is encoded.
constexpr std::size_t kMaxBytesPerToken = 256;
constexpr tokenizer::EncodeOptions kBare{.add_special = false, .max_word_length = 1 << 20};

void append(std::vector<TokenId>& tokens, std::span<const TokenId> more) {
  tokens.insert(tokens.end(), more.begin(), more.end());
}

/// The `tokenizers` library's "longest first": how much of each of two texts stays within `room`.
std::pair<std::size_t, std::size_t> shares_of(std::size_t room, std::size_t first,
                                              std::size_t second) {
  if (first + second <= room) return {first, second};
  const std::size_t shorter = std::min({first, second, room / 2});
  return first <= second ? std::pair(shorter, room - shorter) : std::pair(room - shorter, shorter);
}

std::string named_prompt(const model::Model& model, const std::string& name) {
  const std::map<std::string, std::string>& prompts = model.pooling_text.prompts;
  if (prompts.contains(name)) return prompts.at(name);
  std::vector<std::string_view> names;
  names.reserve(prompts.size());
  for (const auto& [known, text] : prompts) names.push_back(known);
  if (names.empty())
    fail_field("prompt_name", "cannot be used: the model names no prompts; give an instruction");
  fail_field("prompt_name", "should be one of {}, not \"{:.60}\"", fmt::join(names, ", "), name);
}

/// The first of these prompts that the model has, or else its default.
const std::string& first_prompt(const model::PoolingTextFormat& format,
                                std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (format.prompts.contains(name)) return format.prompts.at(name);
  }
  return format.default_prompt;
}

}  // namespace

PoolingPrompts::PoolingPrompts(const Engine& engine, PoolingOptions options,
                               bool parses_special_tokens)
    : model_(engine.model()),
      tokenizer_(model_.require_tokenizer()),
      options_(std::move(options)),
      parses_special_tokens_(parses_special_tokens),
      context_(engine.info().max_model_len),
      limit_(options_.truncate_prompt_tokens.value_or(-1)) {
  model_.require(model::Task::Score);
  if (limit_ == -1) limit_ = context_;
  if (limit_ < 1 || limit_ > context_) {
    fail_field("truncate_prompt_tokens", "should be -1, or between 1 and the model's {}, not {}",
               context_, limit_);
  }
  if (options_.prompt_name && options_.instruction)
    fail_field("instruction", "takes the place of prompt_name; give only one of them");
  prompt_ = options_.prompt_name
                ? named_prompt(model_, *options_.prompt_name)
                : options_.instruction.value_or(model_.pooling_text.default_prompt);
  const Text instruction{"instruction", prompt_};
  check_text(instruction, false);
  if (const std::size_t size = encode_bare(instruction).size();
      std::cmp_greater_equal(size, limit_))
    fail_field("instruction", "has {} tokens, which leaves no room among the {}", size, limit_);
  if (!model_.pooling_text.uses_chat_template) return;
  chat_ = model_.chat_template();
  if (model_.spec.task() == model::Task::Score && write_pair("a", "b") == write_pair("a", "c"))
    fail("the chat template of {} leaves out the document, so it cannot rerank",
         model_.options.model);
}

Request PoolingPrompts::to_embed(const std::string& field, Tokens tokens) const {
  if (options_.prompt_name || options_.instruction)
    fail_field(field, "is token ids, to which no prompt can be added");
  const Tokens& suffix = tokenizer_.definition().suffix;
  const bool has_suffix =
      tokens.size() >= suffix.size() && std::equal(suffix.rbegin(), suffix.rend(), tokens.rbegin());
  const std::size_t kept = has_suffix ? suffix.size() : 0;
  fit(field, tokens, kept, kept);
  return request_for(std::move(tokens));
}

void PoolingPrompts::to_score(std::span<const Text> queries, std::span<const Text> documents,
                              const Visit& visit) const {
  ensure(queries.size() == 1 || queries.size() == documents.size(), "each document has a query");
  if (model_.spec.task() == model::Task::Embed) {
    // The caller's prompt is for the queries alone.
    const bool has_own_prompt = options_.prompt_name || options_.instruction;
    const model::PoolingTextFormat& format = model_.pooling_text;
    const std::string& of_queries = has_own_prompt ? prompt_ : first_prompt(format, {"query"});
    const std::string& of_documents = first_prompt(format, {"document", "passage", "corpus"});
    for (const Text& query : queries) visit(single(query, of_queries));
    for (const Text& document : documents) visit(single(document, of_documents));
    return;
  }
  const bool is_framed = chat_ || !model_.pooling_text.pair_template.empty();
  const std::size_t share = documents.size() / queries.size();
  for (const Text& query : queries) {
    check_text(query, !is_framed);
    const std::span own = documents.subspan((&query - queries.data()) * share, share);
    if (is_framed) {
      const auto write = [&](std::string_view text) { return write_pair(query.text, text); };
      if (const std::size_t size = write("").size(); std::cmp_greater_equal(size, limit_)) {
        fail_field(query.field,
                   "has {} tokens with the model's template, which leaves no room for a document "
                   "among the {}",
                   size, limit_);
      }
      for (const Text& document : own) visit(framed(document, write));
    } else {
      const Tokens tokens = encode_bare({query.field, prompt_ + std::string(query.text)});
      for (const Text& document : own) visit(pair(tokens, document));
    }
  }
}

Request PoolingPrompts::single(const Text& text, const std::string& prompt) const {
  model_.require(model::Task::Embed);
  if (chat_) {
    return framed(text,
                  [&](std::string_view own) { return write_messages(prompt, {{"user", own}}); });
  }
  check_text(text);
  const tokenizer::Tokenizer::Definition& rules = tokenizer_.definition();
  Tokens tokens = rules.prefix;
  append(tokens, tokenizer_.encode(normalized(prompt + std::string(text.text)), kBare));
  append(tokens, rules.suffix);
  fit(text.field, tokens, rules.suffix.size(), rules.prefix.size() + rules.suffix.size());
  if (tokens.empty()) fail_field(text.field, "is empty");
  Request request = request_for(std::move(tokens));
  if (!model_.pooling_text.pools_prompt && !prompt.empty()) {
    const std::size_t size =
        rules.prefix.size() + tokenizer_.encode(normalized(prompt), kBare).size();
    request.pooling->first_pooled = static_cast<int>(std::min(size, request.prompt.size() - 1));
  }
  return request;
}

Request PoolingPrompts::pair(const Tokens& query, const Text& document) const {
  check_text(document);
  const tokenizer::Tokenizer::Definition& rules = tokenizer_.definition();
  const Tokens second = encode_bare(document);
  const std::size_t added = rules.prefix.size() + rules.between_texts.size() + rules.suffix.size();
  check_size(document.field, added + query.size() + second.size());
  if (std::cmp_less_equal(limit_, added))
    fail_field("truncate_prompt_tokens", "should be above {}, the model's own tokens", added);
  const auto [of_query, of_document] = shares_of(limit_ - added, query.size(), second.size());
  Tokens tokens = rules.prefix;
  append(tokens, std::span(query).first(of_query));
  append(tokens, rules.between_texts);
  const auto second_text = static_cast<int>(tokens.size());
  append(tokens, std::span(second).first(of_document));
  append(tokens, rules.suffix);
  if (tokens.empty()) fail_field(document.field, "and its query are empty");
  Request request = request_for(std::move(tokens));
  if (rules.types_second_text && model_.spec.token_types > 1)
    request.pooling->second_text = second_text;
  return request;
}

Request PoolingPrompts::framed(const Text& text,
                               const std::function<Tokens(std::string_view)>& write) const {
  check_text(text);
  Tokens tokens = write(text.text);
  if (std::ssize(tokens) <= limit_) return request_for(std::move(tokens));
  // The frame's end is what it has in common with the frames of two other texts.
  const Tokens one = write("a"), other = write("1");
  const auto kept =
      std::mismatch(one.rbegin(), one.rend(), other.rbegin(), other.rend()).first - one.rbegin();
  fit(text.field, tokens, kept, one.size() - 1);
  return request_for(std::move(tokens));
}

PoolingPrompts::Tokens PoolingPrompts::write_pair(std::string_view query,
                                                  std::string_view document) const {
  if (chat_) return write_messages(prompt_, {{"query", query}, {"document", document}});
  const std::string& frame = model_.pooling_text.pair_template;
  if (query.starts_with(frame.substr(0, frame.find('\n'))))
    fail_field("query", "starts like the model's own template, which chaski writes; send it bare");
  const std::map<std::string_view, std::string_view> parts = {
      {"{instruction}", prompt_}, {"{query}", query}, {"{document}", document}};
  text::MarkedText written;
  for (std::string_view rest = frame; !rest.empty();) {
    const auto part = parts.find(rest.substr(0, rest.find('}') + 1));
    const std::string_view taken =
        part != parts.end() ? part->first : rest.substr(0, rest.find('{', 1));
    written.append(part != parts.end() ? part->second : taken,
                   part == parts.end() || parses_special_tokens_);
    rest.remove_prefix(taken.size());
  }
  const auto is_control = [&](TokenId token) {
    return frame.find(tokenizer_.spelling(token)) != std::string::npos;
  };
  return tokenizer_.encode_marked(written, is_control, kBare);
}

PoolingPrompts::Tokens PoolingPrompts::write_messages(
    const std::string& prompt,
    std::initializer_list<std::pair<const char*, std::string_view>> messages) const {
  chat::Conversation conversation{.add_generation_prompt =
                                      model_.pooling_text.adds_generation_prompt};
  if (!prompt.empty()) conversation.add("system", prompt);
  for (const auto& [role, content] : messages) conversation.add(role, normalized(content));
  return chat::encode_chat(tokenizer_, chat_.value(), conversation,
                           {.special_tokens_in_messages = parses_special_tokens_,
                            .built_in_prompts = false,
                            .encoding = kBare})
      .tokens;
}

PoolingPrompts::Tokens PoolingPrompts::encode_bare(const Text& text) const {
  std::string own = normalized(text.text);
  if (parses_special_tokens_) return tokenizer_.encode(own, kBare);
  return tokenizer_.encode_marked(
      text::MarkedText(std::move(own)), [](TokenId /*token*/) { return false; }, kBare);
}

std::string PoolingPrompts::normalized(std::string_view text) const {
  if (!model_.pooling_text.lowercases) return std::string(text);
  return tokenizer::Normalizer{{tokenizer::Lowercase{}}}.apply(text);
}

void PoolingPrompts::check_text(const Text& text, bool may_be_cut) const {
  if (const auto offset = text::find_invalid_utf8(text.text))
    fail_field(text.field, "is not valid UTF-8 at byte offset {}; convert it to UTF-8", *offset);
  if (text.text.size() <= kMaxBytesPerToken * context_) return;
  if (may_be_cut && options_.truncate_prompt_tokens) return;
  fail_field(text.field, "has {} bytes, but the model's maximum length is {} tokens",
             text.text.size(), context_);
}

void PoolingPrompts::check_size(const std::string& field, std::size_t tokens) const {
  if (std::cmp_less_equal(tokens, limit_) || options_.truncate_prompt_tokens) return;
  fail_field(field,
             "has {} tokens{}, but the model's maximum length is {} tokens; split it, or set "
             "truncate_prompt_tokens to -1 to have it cut",
             tokens, model_.spec.task() == model::Task::Score ? " with its query" : "", limit_);
}

void PoolingPrompts::fit(const std::string& field, Tokens& tokens, std::size_t kept,
                         std::size_t fewest) const {
  check_size(field, tokens.size());
  if (std::ssize(tokens) <= limit_) return;
  if (std::cmp_less_equal(limit_, fewest))
    fail_field("truncate_prompt_tokens", "should be above {}, the model's own tokens", fewest);
  const auto end = static_cast<std::ptrdiff_t>(kept);
  tokens.erase(tokens.begin() + limit_ - end, tokens.end() - end);
}

Request PoolingPrompts::request_for(Tokens tokens) const {
  tokens.shrink_to_fit();
  return {.prompt = std::move(tokens),
          .pooling = PoolingParams{.dimensions = options_.dimensions,
                                   .use_activation = options_.use_activation}};
}

std::vector<PoolingPrompts::Text> named_texts(std::string_view field,
                                              std::span<const std::string> texts) {
  std::vector<PoolingPrompts::Text> named;
  for (const std::string& text : texts)
    named.push_back({fmt::format("{}[{}]", field, named.size()), text});
  return named;
}

}  // namespace chaski::engine

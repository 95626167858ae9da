#include "tokenizer/added_tokens.h"

#include <algorithm>
#include <span>

#include <utf8proc.h>

#include "text/utf8.h"

namespace chaski::tokenizer {
namespace {

utf8proc_category_t category_of(char32_t character) {
  return utf8proc_category(static_cast<utf8proc_int32_t>(character));
}

bool starts_with_space(std::string_view text) {
  if (text.empty()) return false;
  const char32_t character = text::first_character(text);
  const utf8proc_category_t category = category_of(character);
  return (character >= '\t' && character <= '\r') || character == 0x85 ||
         (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

/// Letters, marks, digits and connectors such as the underscore.
bool starts_with_word(std::string_view text) {
  if (text.empty()) return false;
  const utf8proc_category_t category = category_of(text::first_character(text));
  return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) ||
         category == UTF8PROC_CATEGORY_PC;
}

std::string_view last_character(std::string_view text) {
  return text.empty() ? text : text.substr(text::character_before(text, text.size()));
}

}  // namespace

AddedTokenFinder::AddedTokenFinder(std::vector<AddedToken> tokens) : tokens_(std::move(tokens)) {
  std::ranges::stable_sort(tokens_, {}, &AddedToken::content);
  for (const AddedToken& token : tokens_) {
    first_bytes_.set(static_cast<unsigned char>(token.content[0]));
  }
}

std::vector<AddedTokenFinder::Part> AddedTokenFinder::split(std::string_view text,
                                                            const Accept& accept) const {
  std::vector<Part> parts;
  std::size_t done = 0;
  for (std::size_t end = 0; end < text.size();) {
    const std::size_t begin = end;
    const bool may_match = first_bytes_[static_cast<unsigned char>(text[begin])];
    const AddedToken* token = may_match ? longest_prefix_of(text.substr(begin), accept) : nullptr;
    end += token != nullptr ? token->content.size() : 1;
    if (token == nullptr) continue;
    if (!text.substr(0, begin).ends_with(token->only_after)) continue;
    if (token->single_word && (starts_with_word(last_character(text.substr(0, begin))) ||
                               starts_with_word(text.substr(end)))) {
      continue;
    }

    // A token made of white space can start inside what the one before it swallowed.
    std::string_view before = text.substr(done, begin - std::min(begin, done));
    while (token->lstrip && starts_with_space(last_character(before))) {
      before.remove_suffix(last_character(before).size());
    }
    parts.push_back({before, token});
    done = token->rstrip ? std::max(done, end) : end;
    while (token->rstrip && starts_with_space(text.substr(done))) {
      done += text::character_length(text[done]);
    }
  }
  parts.push_back({text.substr(done), nullptr});
  return parts;
}

const AddedToken* AddedTokenFinder::longest_prefix_of(std::string_view text,
                                                      const Accept& accept) const {
  const AddedToken* longest = nullptr;
  std::span<const AddedToken> candidates = tokens_;
  for (std::size_t depth = 0; depth < text.size() && !candidates.empty(); ++depth) {
    const auto byte_at_depth = [&](const AddedToken& token) {
      return depth < token.content.size() ? token.content[depth] & 0xFF : -1;
    };
    const auto same = std::ranges::equal_range(candidates, text[depth] & 0xFF, {}, byte_at_depth);
    candidates = {same.begin(), same.end()};
    if (!candidates.empty() && candidates[0].content.size() == depth + 1 &&
        accept(candidates[0], text.substr(0, depth + 1))) {
      longest = &candidates[0];
    }
  }
  return longest;
}

}  // namespace chaski::tokenizer

#include "text/pattern.h"

#include <array>
#include <utility>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "base/error.h"

namespace chaski::text {
namespace {

// The default of ten million steps would refuse a run of that many spaces.
constexpr std::uint32_t kMatchLimit = 1'000'000'000;
constexpr std::uint32_t kSchemaHeapKib = 4096;

template <typename T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

PCRE2_SPTR code_units(std::string_view text) {
  return reinterpret_cast<PCRE2_SPTR>(text.data());
}

std::string describe(int error) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(error, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

/// Rewrites what Oniguruma and PCRE2 both accept but read differently, or else refuses it.
std::string to_pcre2(std::string_view expression, std::string_view source) {
  std::string result;
  int class_depth = 0;
  for (std::string_view rest = expression; !rest.empty();) {
    std::string_view item = rest.substr(0, rest[0] == '\\' ? 2 : 1);
    if (class_depth > 0) {
      if (rest.starts_with("&&") || rest.starts_with("[^") || rest.starts_with("[:")) {
        item = rest.substr(0, 2);
      }
    }
    rest.remove_prefix(item.size());
    for (const char* differs : {"&&", "[^", "[:", "\\b", "\\B", "\\h", "\\H", "\\w", "\\W"}) {
      if (item == differs) {
        fail("{}: {} in the pattern \"{}\" is not supported", source, item, expression);
      }
    }
    // A class inside a class, as Bloom has, is their union.
    if (item == "[" && ++class_depth > 1) continue;
    if (item == "]" && class_depth > 0 && --class_depth > 0) continue;
    // PCRE2's own \s also matches U+180E.
    result += item == "\\s" ? "\\p{White_Space}" : item == "\\S" ? "\\P{White_Space}" : item;
  }
  return result;
}

/// PCRE2 knows Unicode's categories only by their short names.
std::string with_short_categories(std::string_view expression) {
  std::string result(expression);
  for (const auto& [name, letters] : {std::pair("p{Letter}", "p{L}"), {"p{digit}", "p{Nd}"}})
    result = Pattern::literal(name).replace(result, letters);
  return result;
}

}  // namespace

struct Pattern::Compiled {
  Owned<pcre2_code> code;
  Owned<pcre2_match_context> limits{pcre2_match_context_create(nullptr), pcre2_match_context_free};
};

Pattern Pattern::literal(std::string_view text) {
  ensure(!text.empty(), "a literal pattern is not empty");
  Pattern pattern;
  pattern.text_ = text;
  return pattern;
}

Pattern Pattern::compiled(std::string_view expression, std::string_view translated,
                          std::uint32_t options, std::string_view source) {
  int error = 0;
  PCRE2_SIZE offset = 0;
  Owned<pcre2_code> code(
      pcre2_compile(code_units(translated), translated.size(),
                    PCRE2_UTF | PCRE2_NEVER_BACKSLASH_C | options, &error, &offset, nullptr),
      pcre2_code_free);
  if (!code)
    fail("{}: the pattern \"{:.200}\" is not valid: {}", source, expression, describe(error));
  Pattern pattern;
  pattern.text_ = expression;
  pattern.compiled_ = std::make_shared<const Compiled>(Compiled{std::move(code)});
  return pattern;
}

Pattern Pattern::regex(std::string_view expression, std::string_view source) {
  Pattern pattern =
      compiled(expression, to_pcre2(expression, source), PCRE2_UCP | PCRE2_MULTILINE, source);
  pcre2_jit_compile(pattern.compiled_->code.get(), PCRE2_JIT_COMPLETE);
  pcre2_set_match_limit(pattern.compiled_->limits.get(), kMatchLimit);
  return pattern;
}

Pattern Pattern::of_schema(std::string_view expression) {
  // With the search inside the pattern, the limit counts the steps of every start together.
  const std::string search = fmt::format("(?s:.*?)(?:{})", with_short_categories(expression));
  constexpr std::uint32_t kOptions =
      PCRE2_ANCHORED | PCRE2_DOLLAR_ENDONLY | PCRE2_ALT_BSUX | PCRE2_ALLOW_EMPTY_CLASS;
  compiled(expression, with_short_categories(expression), kOptions, "the schema");
  return compiled(expression, search, kOptions, "the schema");
}

std::optional<bool> Pattern::is_in(std::string_view text, std::uint32_t max_steps) const {
  const Owned<pcre2_match_context> limits(pcre2_match_context_create(nullptr),
                                          pcre2_match_context_free);
  const Owned<pcre2_match_data> found(pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  pcre2_set_match_limit(limits.get(), max_steps);
  pcre2_set_heap_limit(limits.get(), kSchemaHeapKib);
  const int status = pcre2_match(compiled_->code.get(), code_units(text), text.size(), 0, 0,
                                 found.get(), limits.get());
  if (status == PCRE2_ERROR_MATCHLIMIT) return std::nullopt;
  if (status < 0 && status != PCRE2_ERROR_NOMATCH)
    fail("the pattern \"{:.60}\" cannot search this text: {}", text_, describe(status));
  return status >= 0;
}

std::string Pattern::replace(std::string_view text, std::string_view replacement) const {
  std::string result;
  partition(text,
            [&](std::string_view part, bool is_match) { result += is_match ? replacement : part; });
  return result;
}

std::optional<Pattern::Match> Pattern::find(std::string_view text, std::size_t from) const {
  if (!compiled_) {
    const std::size_t begin = text.find(text_, from);
    if (begin == std::string_view::npos) return std::nullopt;
    return Match{begin, begin + text_.size()};
  }
  thread_local const Owned<pcre2_match_data> found(pcre2_match_data_create(1, nullptr),
                                                   pcre2_match_data_free);
  // Checking the UTF-8 again for each match would take quadratic time.
  const int status = pcre2_match(compiled_->code.get(), code_units(text), text.size(), from,
                                 PCRE2_NO_UTF_CHECK, found.get(), compiled_->limits.get());
  if (status == PCRE2_ERROR_NOMATCH) return std::nullopt;
  if (status < 0) fail("the tokenizer's pattern cannot split this text: {}", describe(status));
  const PCRE2_SIZE* offsets = pcre2_get_ovector_pointer(found.get());
  return Match{offsets[0], offsets[1]};
}

}  // namespace chaski::text

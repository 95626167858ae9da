#include "text/pattern.h"

#include <array>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "base/error.h"

namespace chaski::text {
namespace {

// The default of ten million steps would refuse a run of that many spaces.
constexpr std::uint32_t kMatchLimit = 1'000'000'000;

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

Pattern Pattern::regex(std::string_view expression, std::string_view source) {
  const std::string translated = to_pcre2(expression, source);
  int error = 0;
  PCRE2_SIZE offset = 0;
  Owned<pcre2_code> code(
      pcre2_compile(code_units(translated), translated.size(),
                    PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C, &error,
                    &offset, nullptr),
      pcre2_code_free);
  if (!code) fail("{}: the pattern \"{}\" is not valid: {}", source, expression, describe(error));
  pcre2_jit_compile(code.get(), PCRE2_JIT_COMPLETE);

  Pattern pattern;
  pattern.text_ = expression;
  pattern.compiled_ = std::make_shared<const Compiled>(Compiled{std::move(code)});
  pcre2_set_match_limit(pattern.compiled_->limits.get(), kMatchLimit);
  return pattern;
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

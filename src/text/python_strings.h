#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// Methods of Python's `str`, on valid UTF-8.
namespace chaski::text {

/// The characters to strip; none means white space.
using Stripped = std::optional<std::string_view>;

std::string_view strip_left(std::string_view text, Stripped characters = {});
std::string_view strip_right(std::string_view text, Stripped characters = {});
inline std::string_view strip(std::string_view text, Stripped characters = {}) {
  return strip_left(strip_right(text, characters), characters);
}

/// Like `find`, but in linear time whatever the texts.
std::size_t find_in(std::string_view text, std::string_view part, std::size_t from = 0);

/// With no separator, at runs of white space. A negative `most` is no limit on the splits.
std::vector<std::string_view> split(std::string_view text,
                                    std::optional<std::string_view> separator,
                                    std::int64_t most = -1);

enum class Case {
  Lower,
  Upper,
  Capitalized,
  Title,       ///< a word is a run of letters, as in Python
  SpacedTitle  ///< a word follows white space, a hyphen or a bracket, as in Jinja's filter
};

/// One character for one.
std::string in_case(std::string_view text, Case wanted);

std::size_t count_characters(std::string_view text);

void append_character(std::string& text, char32_t character);

}  // namespace chaski::text

#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace chaski::cli {

/// A text to embed or to score.
struct SourcedText {
  std::string source;  ///< for messages, such as "a.txt, line 3"
  std::string text;
  std::string id;  ///< the JSON of its line's "id" or "_id", or else empty
};

/// A text from each line that is not blank: as it is, or from a JSON object's "text", "input" or
/// "prompt". Other fields are named in a warning.
std::vector<SourcedText> read_text_lines(const std::filesystem::path& path);

}  // namespace chaski::cli

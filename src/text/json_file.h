#pragma once

#include <filesystem>
#include <string_view>

#include "base/json.h"

// JSON that users write. A key that is repeated in one object is refused by name.
namespace chaski::text {

/// Refuses what `parse_json` does too. `source` names the text in errors.
void check_user_json(std::string_view text, std::string_view source);

Json parse_user_json(std::string_view text, std::string_view source);

Json read_json_file(const std::filesystem::path& path);

/// Whether the file's name says that it holds JSON or JSON lines.
bool has_json_extension(const std::filesystem::path& path);

}  // namespace chaski::text

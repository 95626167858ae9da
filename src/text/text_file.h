#pragma once

#include <filesystem>
#include <string>

namespace chaski::text {

/// A UTF-8 file without its byte order mark, and with "\n" for each line ending.
std::string read_text_file(const std::filesystem::path& path);

}  // namespace chaski::text

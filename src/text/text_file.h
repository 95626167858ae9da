#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace chaski::text {

/// A UTF-8 file without its byte order mark, and with "\n" for each line ending.
std::string read_text_file(const std::filesystem::path& path);

/// CRLF and CR become LF.
std::string with_line_feeds(std::string_view text);

}  // namespace chaski::text

#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace chaski {

/// The file's bytes, unchanged. Pipes and /proc files work too.
std::string read_file(const std::filesystem::path& path);

/// Creates or replaces the file.
void write_file(const std::filesystem::path& path, std::string_view bytes);

}  // namespace chaski

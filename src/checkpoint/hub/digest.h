#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace chaski::checkpoint::hub {

/// The hub names a file in LFS by its SHA-256, and any other by git's SHA-1 of it as a blob.
enum class HashKind { Sha256, GitBlob };

/// In lower-case hexadecimal. A static build has no library of hashes, and gives nothing.
std::optional<std::string> hash_file(const std::filesystem::path& path, HashKind kind,
                                     const std::string& label);

}  // namespace chaski::checkpoint::hub

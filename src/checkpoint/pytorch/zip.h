#pragma once

#include <map>
#include <string>

#include "base/system/mapped_file.h"

namespace chaski::checkpoint {

/// The bytes of each entry of an archive, by name. Refuses one that is compressed.
std::map<std::string, std::span<const std::byte>> stored_zip_entries(const MappedFile& file);

}  // namespace chaski::checkpoint

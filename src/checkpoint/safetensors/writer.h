#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "base/system/files.h"

namespace chaski::checkpoint {

/// Writes tensors as they come, and their list last, into room that is left for it.
class SafetensorsWriter {
 public:
  SafetensorsWriter(const std::filesystem::path& path, std::size_t header_room);

  /// The most that a tensor of up to two dimensions takes in the header.
  static std::size_t room_for(std::string_view name) { return 2 * name.size() + 128; }

  /// Its bytes are those of the `append` calls that follow.
  void start(const std::string& name, std::string_view type, std::vector<std::int64_t> shape);
  void append(std::span<const std::byte> bytes);

  void finish();

 private:
  struct Entry {
    std::string name, type;
    std::vector<std::int64_t> shape;
    std::uint64_t begin, end;
  };

  OutputFile file_;
  std::uint64_t header_bytes_;
  std::vector<Entry> entries_;
};

}  // namespace chaski::checkpoint

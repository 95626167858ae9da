#include "checkpoint/safetensors/writer.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/units.h"
#include "checkpoint/container.h"

namespace chaski::checkpoint {

SafetensorsWriter::SafetensorsWriter(const std::filesystem::path& path, std::size_t header_room)
    : file_(path), header_bytes_(round_up<std::size_t>(header_room + room_for("__metadata__"), 8)) {
  file_.seek(sizeof header_bytes_ + header_bytes_);
}

void SafetensorsWriter::start(const std::string& name, std::string_view type,
                              std::vector<std::int64_t> shape) {
  const std::uint64_t offset = entries_.empty() ? 0 : entries_.back().end;
  entries_.push_back({name, std::string(type), std::move(shape), offset, offset});
}

void SafetensorsWriter::append(std::span<const std::byte> bytes) {
  file_.write(text_of(bytes));
  entries_.back().end += bytes.size();
}

void SafetensorsWriter::finish() {
  Json header = {{"__metadata__", {{"format", "pt"}}}};
  for (const auto& [name, type, shape, begin, end] : entries_) {
    header[name] = {{"dtype", type}, {"shape", shape}, {"data_offsets", {begin, end}}};
  }
  std::string text = header.dump();
  ensure(text.size() <= header_bytes_, "the header fits in its room");
  text.resize(header_bytes_, ' ');
  file_.seek(0);
  file_.write(text_of(std::as_bytes(std::span(&header_bytes_, 1))));
  file_.write(text);
  file_.close();
}

}  // namespace chaski::checkpoint

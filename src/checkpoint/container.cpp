#include "checkpoint/container.h"

#include <algorithm>
#include <array>
#include <vector>

#include <fmt/ranges.h>

#include "base/error.h"
#include "base/units.h"

namespace chaski::checkpoint {
namespace {

constexpr std::string_view kLfsPointerStart = "version https://git-lfs.";

// Far above any real tensor, and low enough that a count of bits cannot overflow.
constexpr std::int64_t kMaxElements = std::int64_t{1} << 48;

}  // namespace

std::optional<BlockSize> element_of(std::string_view type) {
  constexpr auto kElementBytes = std::to_array<std::pair<std::string_view, std::uint64_t>>({
      {"BOOL", 1},
      {"U8", 1},
      {"I8", 1},
      {"F8_E4M3", 1},
      {"F8_E5M2", 1},
      {"F8_E8M0", 1},
      {"U16", 2},
      {"I16", 2},
      {"F16", 2},
      {"BF16", 2},
      {"U32", 4},
      {"I32", 4},
      {"F32", 4},
      {"U64", 8},
      {"I64", 8},
      {"F64", 8},
  });
  for (const auto& [name, bytes] : kElementBytes) {
    if (name == type) return BlockSize{1, bytes};
  }
  return std::nullopt;
}

std::shared_ptr<const MappedFile> map_checkpoint_file(const std::filesystem::path& path) {
  auto file = std::make_shared<const MappedFile>(path);
  if (file->bytes().empty()) fail("{} is empty; download or copy it again", path.string());
  if (text_of(file->bytes()).starts_with(kLfsPointerStart)) {
    fail("{} is a Git LFS pointer, not the file itself; run `git lfs pull` in its repository",
         path.string());
  }
  return file;
}

std::string_view text_of(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

void fail_damaged(const MappedFile& file, std::string_view cause) {
  fail("{} is damaged: {}; download or write it again", file.path().string(), cause);
}

std::span<const std::byte> slice(const MappedFile& file, std::uint64_t base, std::uint64_t offset,
                                 std::uint64_t size, std::string_view what) {
  const std::uint64_t total = file.bytes().size();
  if (base > total || offset > total - base || size > total - base - offset) {
    fail("{} is incomplete: it ends after {}, before the end of {}; download or copy it again",
         file.path().string(), format_bytes(total), what);
  }
  return file.bytes().subspan(base + offset, size);
}

std::uint64_t stored_size(std::string_view name, const Tensor& tensor,
                          std::optional<BlockSize> block) {
  std::int64_t room = kMaxElements;
  std::uint64_t elements = 1;
  for (const std::int64_t extent : tensor.shape) {
    if (extent < 0 || extent > room) {
      fail_damaged(*tensor.file,
                   fmt::format("tensor {} has the impossible shape {}", name, tensor.shape));
    }
    room /= std::max<std::int64_t>(extent, 1);
    elements *= extent;
  }
  if (!block) return 0;
  const std::uint64_t row = tensor.shape.empty() ? 1 : tensor.shape.back();
  if (row % block->elements != 0) {
    fail_damaged(*tensor.file, fmt::format("tensor {} has rows of {}, but {} comes in blocks of {}",
                                           name, row, tensor.type, block->elements));
  }
  return elements / block->elements * block->bytes;
}

void add_tensor(Tensors& tensors, const std::string& name, const Tensor& tensor) {
  if (!tensors.emplace(name, tensor).second) {
    fail_damaged(*tensor.file, fmt::format("tensor {} appears twice", name));
  }
}

void check_disjoint(const Tensors& tensors) {
  std::vector<const Tensors::value_type*> in_order;
  for (const auto& entry : tensors) {
    if (!entry.second.bytes.empty()) in_order.push_back(&entry);
  }
  std::ranges::sort(in_order, {}, [](const auto* entry) { return entry->second.bytes.data(); });
  for (std::size_t i = 1; i < in_order.size(); ++i) {
    const auto& [name, tensor] = *in_order[i - 1];
    const auto& [next_name, next] = *in_order[i];
    if (tensor.bytes.data() + tensor.bytes.size() > next.bytes.data()) {
      fail_damaged(*tensor.file, fmt::format("tensors {} and {} overlap", name, next_name));
    }
  }
}

}  // namespace chaski::checkpoint

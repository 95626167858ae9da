#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "checkpoint/checkpoint.h"

// The checks that every container's reader makes.
namespace chaski::checkpoint {

/// A row of a tensor is a run of such blocks.
struct BlockSize {
  std::uint64_t elements;
  std::uint64_t bytes;
};

/// Of a type that safetensors names.
std::optional<BlockSize> element_of(std::string_view type);

/// Refuses an empty file and a Git LFS pointer.
std::shared_ptr<const MappedFile> map_checkpoint_file(const std::filesystem::path& path);

std::string_view text_of(std::span<const std::byte> bytes);

[[noreturn]] void fail_damaged(const MappedFile& file, std::string_view cause);

/// The `size` bytes that lie `offset` after `base`. Refuses a file that ends inside `what`.
std::span<const std::byte> slice(const MappedFile& file, std::uint64_t base, std::uint64_t offset,
                                 std::uint64_t size, std::string_view what);

/// The bytes that `tensor`'s shape needs, or 0 without a `block`. Refuses an impossible shape.
std::uint64_t stored_size(std::string_view name, const Tensor& tensor,
                          std::optional<BlockSize> block);

/// Refuses a name that is there already.
void add_tensor(Tensors& tensors, const std::string& name, const Tensor& tensor);

/// Refuses tensors of one file that share bytes.
void check_disjoint(const Tensors& tensors);

}  // namespace chaski::checkpoint

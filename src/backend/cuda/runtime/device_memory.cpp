#include "backend/cuda/runtime/device_memory.h"

#include <algorithm>
#include <vector>

namespace chaski::backend::cuda {
namespace {

constexpr std::size_t kSmallestGrowingBytes = 1 << 16;

void copy_now(Gpu& gpu, void* target, const void* source, std::size_t bytes) {
  gpu.copy(target, source, bytes);
  gpu.mark()->wait();
}

}  // namespace

DeviceRows::DeviceRows(Gpu& gpu, int count, int columns, FloatType type)
    : columns(columns),
      memory(gpu.allocate(bytes_for(count, columns, type))),
      rows{memory.get(), padded(columns), type} {
  gpu.clear(memory.get(), bytes_for(count, columns, type));
}

Memory upload_now(Gpu& gpu, std::span<const std::byte> bytes) {
  Memory memory = gpu.allocate(bytes.size());
  copy_now(gpu, memory.get(), bytes.data(), bytes.size());
  return memory;
}

DeviceFloats::DeviceFloats(Gpu& gpu, std::span<const float> values) {
  if (values.empty()) return;
  std::vector<float> whole(padded(static_cast<int>(values.size())));
  std::ranges::copy(values, whole.begin());
  memory_ = upload_now(gpu, std::as_bytes(std::span(whole)));
}

SplitSums::SplitSums(Gpu& gpu) : memory(gpu.allocate(bytes_for(gpu.card()))) {
  const int count = gpu.card().multiprocessors;
  const std::size_t bytes = bytes_for(gpu.card());
  gpu.clear(memory.get(), bytes);
  splitting = {count, reinterpret_cast<float*>(memory.get()),
               reinterpret_cast<std::uint32_t*>(memory.get() + bytes) - 2 * count};
}

bool GrowingMemory::make_room(Gpu& gpu, std::size_t bytes) {
  return make_exact_room(gpu, std::bit_ceil(std::max(bytes, kSmallestGrowingBytes)));
}

bool GrowingMemory::make_exact_room(Gpu& gpu, std::size_t bytes) {
  if (memory_ && bytes <= bytes_) return false;
  memory_.reset();
  bytes_ = bytes;
  memory_ = place_ == Place::Device ? gpu.allocate(bytes_) : gpu.allocate_pinned(bytes_);
  return true;
}

void read_rows(Gpu& gpu, const DeviceRows& source, std::span<float> values) {
  const std::size_t columns = source.columns;
  with_float_type(source.rows.type, [&]<typename T>(T) {
    std::vector<T> stored(values.size() / columns * source.rows.stride);
    copy_now(gpu, stored.data(), source.rows.data, std::span(stored).size_bytes());
    for (std::size_t i = 0; i < values.size(); ++i)
      values[i] = to_float(stored[i / columns * source.rows.stride + i % columns]);
  });
}

void write_rows(Gpu& gpu, std::span<const float> values, DeviceRows& target) {
  const std::size_t columns = target.columns;
  with_float_type(target.rows.type, [&]<typename T>(T) {
    std::vector<T> stored(values.size() / columns * target.rows.stride);
    for (std::size_t i = 0; i < values.size(); ++i)
      stored[i / columns * target.rows.stride + i % columns] = from_float<T>(values[i]);
    copy_now(gpu, target.rows.data, stored.data(), std::span(stored).size_bytes());
  });
}

}  // namespace chaski::backend::cuda

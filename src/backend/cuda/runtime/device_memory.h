#pragma once

#include <span>

#include "backend/cuda/runtime/gpu.h"
#include "backend/device.h"
#include "base/units.h"

namespace chaski::backend::cuda {

constexpr int padded(int size) {
  return round_up(size, kPadding);
}

/// Activations or weights on the device. They start as zeros, and their padding stays so.
struct DeviceRows final : Buffer {
  DeviceRows(Gpu& gpu, int count, int columns, FloatType type);

  static std::uint64_t bytes_for(int count, int columns, FloatType type) {
    return std::uint64_t{1} * count * padded(columns) * size_of(type);
  }

  int columns;
  Memory memory;
  Rows rows;
};

inline const Rows& rows_of(View view) {
  return static_cast<const DeviceRows&>(*view.buffer).rows;
}

/// A copy on the device. It waits.
Memory upload_now(Gpu& gpu, std::span<const std::byte> bytes);

/// Constants on the device, padded with zeros.
class DeviceFloats {
 public:
  DeviceFloats() = default;
  DeviceFloats(Gpu& gpu, std::span<const float> values);

  /// Null if there are none.
  const float* data() const { return reinterpret_cast<const float*>(memory_.get()); }

 private:
  Memory memory_;
};

struct SplitSums {
  explicit SplitSums(Gpu& gpu);

  static std::uint64_t bytes_for(const Card& card) {
    return sizeof(float) * card.multiprocessors *
           (Splitting::kMaxBlocks * Splitting::kMaxBlockSums + 2);
  }

  Memory memory;
  Splitting splitting;
};

/// Memory that moves only when it has to grow, and then loses what it held.
class GrowingMemory {
 public:
  enum class Place { Device, Host };

  explicit GrowingMemory(Place place) : place_(place) {}

  /// Returns whether it moved.
  bool make_room(Gpu& gpu, std::size_t bytes);
  /// With none to spare for later growth.
  bool make_exact_room(Gpu& gpu, std::size_t bytes);

  template <typename T = std::byte>
  T* at(std::size_t offset = 0) const {
    return reinterpret_cast<T*>(memory_.get() + offset);
  }

 private:
  Place place_;
  std::size_t bytes_ = 0;
  Memory memory_;
};

// Row after row without padding, as float. These wait.
void read_rows(Gpu& gpu, const DeviceRows& source, std::span<float> values);
void write_rows(Gpu& gpu, std::span<const float> values, DeviceRows& target);

}  // namespace chaski::backend::cuda

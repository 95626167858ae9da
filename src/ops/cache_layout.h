#pragma once

#include <span>
#include <vector>

#include "ops/kinds.h"

namespace chaski::ops {

/// The size of one token's keys, or values, in one layer.
struct KvShape {
  int heads, head_size;

  bool operator==(const KvShape&) const = default;
};

/// Layers of a group keep the same positions, so one block table serves them all. A block of the
/// pool has room in every store, and each layer of the group that holds it uses one store.
struct CachePlace {
  int group = 0;
  int store = 0;
};

/// Where each layer's keys and values are in the KV cache.
struct CacheLayout {
  struct Layer {
    KvShape shape;
    int window = kNoWindow;
  };

  CacheLayout() = default;
  explicit CacheLayout(std::span<const Layer> layers);

  int groups() const { return static_cast<int>(windows.size()); }

  std::vector<int> windows;        ///< by group
  std::vector<KvShape> stores;     ///< by store
  std::vector<CachePlace> places;  ///< by layer
};

}  // namespace chaski::ops

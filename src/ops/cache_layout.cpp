#include "ops/cache_layout.h"

#include <algorithm>
#include <cstdint>

#include "base/units.h"

namespace chaski::ops {
namespace {

// Each group adds a block table to every sequence of every step.
constexpr int kMaxGroups = 16;
// A prefill chunk of so many tokens always has blocks. A longer one takes blocks that are free.
constexpr int kMaxLookahead = 512;

/// The layers that have one window and one shape.
struct Kind {
  CacheLayout::Layer layer;
  std::vector<int> members;
};

std::vector<Kind> kinds_of(std::span<const CacheLayout::Layer> layers) {
  std::vector<Kind> kinds;
  for (int index = 0; const CacheLayout::Layer& layer : layers) {
    auto kind = std::ranges::find(kinds, layer, &Kind::layer);
    if (kind == kinds.end()) kind = kinds.insert(kind, {layer});
    kind->members.push_back(index++);
  }
  return kinds;
}

/// A group that lacks layers wastes their share of each block that it holds.
int group_size_for(const std::vector<Kind>& kinds, int layers) {
  int best = layers;
  double least_padding = layers + 1;
  for (int size = layers; size >= 1; --size) {
    int groups = 0;
    double padding = 0;
    for (const Kind& kind : kinds) {
      const auto count = static_cast<int>(kind.members.size());
      groups += divide_up(count, size);
      padding = std::max(padding, 1.0 * round_up(count, size) / count);
    }
    if (groups > kMaxGroups) break;
    if (padding >= least_padding) continue;
    best = size;
    least_padding = padding;
  }
  return best;
}

}  // namespace

CacheLayout::CacheLayout(std::span<const Layer> layers) : windows(0), places(layers.size()) {
  const std::vector<Kind> kinds = kinds_of(layers);
  const int size = group_size_for(kinds, static_cast<int>(layers.size()));
  for (const auto& [layer, members] : kinds) {
    const auto first_store =
        static_cast<int>(std::ranges::find(stores, layer.shape) - stores.begin());
    if (first_store == std::ssize(stores)) stores.insert(stores.end(), size, layer.shape);
    for (int place = 0; place < std::ssize(members); ++place) {
      if (place % size == 0) windows.push_back(layer.window);
      places[members[place]] = {groups() - 1, first_store + place % size};
    }
  }
}

int CacheLayout::first_needed_block(int group, int computed, int block_size) const {
  return std::max(0, computed / block_size - divide_up(windows[group] - 1, block_size));
}

int CacheLayout::max_blocks(int group, int block_size) const {
  return divide_up(windows[group] - 1, block_size) +
         divide_up(std::min(windows[group], kMaxLookahead), block_size);
}

int CacheLayout::blocks_for(int tokens, int block_size) const {
  std::int64_t blocks = 0;
  for (int group = 0; group < groups(); ++group)
    blocks += std::min(divide_up(tokens, block_size), max_blocks(group, block_size));
  return static_cast<int>(divide_up<std::int64_t>(blocks, groups()));
}

int CacheLayout::blocks_behind_windows(int block_size) const {
  // Two windows at the end of the prompt, and one where it parted from another.
  constexpr int kWindowsKept = 3;
  std::int64_t blocks = 0;
  for (const int window : windows)
    blocks += window == kNoWindow ? 0 : kWindowsKept * (divide_up(window, block_size) + 1);
  return static_cast<int>(divide_up<std::int64_t>(blocks, groups()));
}

int CacheLayout::tokens_in(int blocks, int block_size, int limit) const {
  int fitting = 0;
  for (int most = limit; fitting < most;) {
    const int middle = most - (most - fitting) / 2;
    if (blocks_for(middle, block_size) <= blocks) {
      fitting = middle;
    } else {
      most = middle - 1;
    }
  }
  return fitting;
}

}  // namespace chaski::ops

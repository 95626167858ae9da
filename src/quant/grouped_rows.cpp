#include "quant/grouped_rows.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "base/error.h"
#include "base/units.h"

namespace chaski::quant {
namespace {

struct Arrangement {
  int group;               ///< of the tile
  std::vector<int> order;  ///< see Shape
};

Arrangement arrange(const GroupedWeights& weights) {
  std::map<int, std::vector<int>> members;
  for (int column = 0; const int group : weights.group_of_column)
    members[group].push_back(column++);
  Arrangement arranged{kTileWidth};
  for (const auto& [group, columns] : members) {
    arranged.order.resize(round_up<std::size_t>(arranged.order.size(), kSmallestGroup), kPadding);
    arranged.group = std::gcd(arranged.group, static_cast<int>(arranged.order.size()));
    arranged.order.insert(arranged.order.end(), columns.begin(), columns.end());
  }
  return arranged;
}

WeightRows::Shape shape_of(const GroupedWeights& weights, const Arrangement& arranged) {
  const bool has_zero_points = weights.zero_point != nullptr;
  const TileFormat format{.code_bits = weights.bits,
                          .group = arranged.group,
                          .zero = weights.fp8 ? 0 : 1 << (weights.bits - 1),
                          .has_offset = has_zero_points,
                          .zero_points = has_zero_points,
                          .wide = !weights.has_half_scales,
                          .fp8 = weights.fp8};
  return {weights.rows,
          static_cast<int>(weights.group_of_column.size()),
          format,
          weights.format,
          std::ranges::is_sorted(arranged.order)
              ? nullptr
              : std::make_shared<const std::vector<int>>(arranged.order),
          weights.input_scale};
}

class GroupedRows final : public WeightRows {
 public:
  GroupedRows(GroupedWeights weights, Arrangement arranged)
      : WeightRows(shape_of(weights, arranged)),
        weights_(std::move(weights)),
        columns_(std::move(arranged.order)) {
    // Padding meets inputs of zero, so any code serves for it.
    std::ranges::replace(columns_, kPadding, 0);
  }

  void read_tile(int row, int index, Tile& tile) const override {
    const auto& format = std::get<TileFormat>(encoding());
    const int first = index * kTileWidth;
    const auto columns =
        std::span(columns_).subspan(first, std::min<int>(kTileWidth, std::ssize(columns_) - first));
    weights_.read_codes(row, columns, tile.codes.data());
    for (int i = 0; i * format.group < std::ssize(columns); ++i) {
      const int group = weights_.group_of_column[columns[i * format.group]];
      tile.scales.coarse[i] = weights_.scale(row, group);
      if (format.zero_points)
        tile.offsets.fine[i] =
            static_cast<std::int8_t>(weights_.zero_point(row, group) - format.zero);
    }
  }

  Weights with_columns(const std::vector<int>& columns) const override {
    GroupedWeights kept = weights_;
    kept.group_of_column.clear();
    for (const int column : columns)
      kept.group_of_column.push_back(weights_.group_of_column[column]);
    kept.read_codes = [columns, read = weights_.read_codes](int row, std::span<const int> own,
                                                            std::uint8_t* codes) {
      std::array<int, kTileWidth> wanted;
      std::ranges::transform(own, wanted.begin(), [&](int column) { return columns[column]; });
      read(row, std::span(wanted).first(own.size()), codes);
    };
    Arrangement arranged = arrange(kept);
    return std::make_shared<GroupedRows>(std::move(kept), std::move(arranged));
  }

  void release(int /*first*/, int /*count*/) const override { weights_.release(); }

 private:
  GroupedWeights weights_;
  std::vector<int> columns_;
};

}  // namespace

Weights grouped_rows(GroupedWeights weights) {
  Arrangement arranged = arrange(weights);
  if (std::ssize(arranged.order) > max_stored_columns(std::ssize(weights.group_of_column))) {
    fail("{} groups of fewer than 8 weights are not supported", weights.format);
  }
  return std::make_shared<GroupedRows>(std::move(weights), std::move(arranged));
}

}  // namespace chaski::quant

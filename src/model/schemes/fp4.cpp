#include "quant/fp4.h"

#include <algorithm>

#include <fmt/format.h>

#include "model/schemes/blocks.h"
#include "model/schemes/scheme.h"

namespace chaski::model {
namespace {

/// A byte of `codes` has two neighbouring weights, the first in its low nibble.
class Fp4Rows final : public quant::WeightRows {
 public:
  Fp4Rows(Shape shape, Table codes, Table scales)
      : WeightRows(std::move(shape)), codes_(std::move(codes)), scales_(std::move(scales)) {}

  void read_tile(int row, int index, quant::Tile& tile) const override {
    const int group = std::get<quant::TileFormat>(encoding()).group;
    const int first = index * quant::kTileWidth;
    const int count = std::min(quant::kTileWidth, columns() - first);
    for (int i = 0; i < count / 2; ++i) {
      const auto pair = codes_.at<std::uint8_t>(row, first / 2 + i);
      tile.codes[2 * i] = pair & 15;
      tile.codes[2 * i + 1] = pair >> 4;
    }
    for (int i = 0; i < count / group; ++i)
      tile.scales.fine[i] = scales_.at<std::int8_t>(row, first / group + i);
  }

  void release(int /*first*/, int /*count*/) const override {
    codes_.release();
    scales_.release();
  }

 private:
  Table codes_, scales_;
};

quant::Weights read_fp4_module(StoredModule& module, std::string_view codes_part,
                               std::string_view scales_part, const quant::TileFormat& format) {
  const bool is_nvfp4 = format.byte_scale == quant::TileFormat::ByteScale::Fp8;
  if (module.columns % format.group != 0)
    module.refuse(
        fmt::format("groups of {} do not divide {} inputs", format.group, module.columns));
  Table codes = module.take(codes_part, "U8", module.rows, module.columns / 2);
  Table scales = module.take(scales_part, is_nvfp4 ? "F8_E4M3" : "U8", module.rows,
                             module.columns / format.group);
  return std::make_shared<Fp4Rows>(
      quant::WeightRows::Shape{module.rows, module.columns, format, is_nvfp4 ? "NVFP4" : "MXFP4"},
      std::move(codes), std::move(scales));
}

}  // namespace

quant::Weights read_mxfp4_module(StoredModule& module, std::string_view codes_part,
                                 std::string_view scales_part) {
  return read_fp4_module(module, codes_part, scales_part, quant::mxfp4_format());
}

quant::Weights read_nvfp4_module(StoredModule& module, std::string_view codes_part,
                                 float matrix_scale) {
  return read_fp4_module(module, codes_part, "weight_scale", quant::nvfp4_format(matrix_scale));
}

Scheme read_mxfp4(const Fields& settings) {
  check_keys(settings, {"dequantize modules_to_not_convert quant_method"});
  return {{"mxfp4"},
          [](StoredModule& module) { return read_mxfp4_module(module, "blocks", "scales"); }};
}

}  // namespace chaski::model

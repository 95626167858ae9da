#include "model/loading/recipes.h"

#include <algorithm>

#include "base/strings.h"

namespace chaski::model {
namespace {

/// llama.cpp's mixture, which spends more bits where they count most.
std::string_view q4_k_m_type(const MatrixPlace& place) {
  const int eighth = place.layers / 8;
  const bool sensitive = place.layer < eighth || place.layer >= 7 * place.layers / 8 ||
                         (place.layer - eighth) % 3 == 2;
  return place.makes_logits || (sensitive && (place.makes_values || place.part == Part::Down))
             ? "Q6_K"
             : "Q4_K";
}

std::string_view with_smaller_blocks(std::string_view type) {
  if (type == "Q4_K") return "Q5_0";
  if (type == "Q5_K") return "Q5_1";
  if (type == "Q6_K") return "Q8_0";
  return type.starts_with("IQ") ? "IQ4_NL" : "Q4_0";
}

}  // namespace

const quant::Format* gguf_format_at(std::string_view recipe, const MatrixPlace& place) {
  const std::string wanted = to_lower(to_lower(recipe) == "q4_k_m" ? q4_k_m_type(place) : recipe);
  const auto named = std::ranges::find(
      quant::formats(), wanted, [](const quant::Format& format) { return to_lower(format.name); });
  if (named == quant::formats().end()) return nullptr;
  for (const quant::Format* format :
       {&*named, quant::find_format(with_smaller_blocks(named->name))}) {
    if (place.columns % format->block_weights == 0) return format;
  }
  return &quant::format_of(FloatType::F16);
}

std::optional<quant::Format> load_time_format(std::string_view recipe, int columns) {
  // Groups that divide a row can be cut between devices.
  const int group = columns % 128 == 0 ? 128 : columns % 64 == 0 ? 64 : 32;
  const std::string name = to_lower(recipe);
  if (name == "w8a16")
    return {{"W8A16", 0, 0, quant::TileFormat{.code_bits = 8, .group = group, .zero = 128}}};
  if (name == "w4a16")
    return {{"W4A16", 0, 0, quant::TileFormat{.code_bits = 4, .group = group, .zero = 8}}};
  if (name == "fp8")
    return {
        {"FP8", 0, 0, quant::TileFormat{.group = quant::kTileWidth, .wide = true, .fp8 = true}}};
  return std::nullopt;
}

}  // namespace chaski::model

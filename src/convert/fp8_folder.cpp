#include <cmath>

#include <nlohmann/json.hpp>

#include "base/progress.h"
#include "convert/folder_writer.h"
#include "quant/narrowing.h"

// compressed-tensors' FP8_DYNAMIC: a scale for each row, and none stored for the inputs.
namespace chaski::convert {
namespace {

/// Readers load scales in the model's own type, so the codes are made for scales of that type.
template <typename Scale>
void add_module(const std::string& module, const quant::WeightRows& source, ThreadPool& pool,
                FolderWriter& folder) {
  constexpr float kSmallestScale = 0x1p-24F;  // of float16
  std::vector<Float8> codes(std::size_t{1} * source.rows() * source.columns());
  std::vector<Scale> scales(source.rows());
  pool.for_each(source.rows(), [&](int row, int /*thread*/) {
    const std::vector<float> weights = finite_row(source, row, module);
    float peak = 0;
    for (const float weight : weights) peak = std::max(peak, std::abs(weight));
    scales[row] = quant::narrow_weight<Scale>(std::max(peak / Float8::kLargest, kSmallestScale));
    Float8* out = &codes[row * weights.size()];
    for (const float weight : weights) *out++ = from_float<Float8>(weight / to_float(scales[row]));
  });
  source.release(0, source.rows());
  folder.add(module, "weight", "F8_E4M3", {source.rows(), source.columns()}, codes);
  folder.add(module, "weight_scale", source.shape().format, {source.rows(), 1}, scales);
}

Json config_ignoring(const std::string& head) {
  const auto rounding = [](const char* strategy, bool dynamic) {
    return Json{{"num_bits", 8},
                {"type", "float"},
                {"symmetric", true},
                {"strategy", strategy},
                {"dynamic", dynamic}};
  };
  const Json group = {{"targets", {"Linear"}},
                      {"weights", rounding("channel", false)},
                      {"input_activations", rounding("token", true)}};
  return {{"quant_method", "compressed-tensors"},
          {"format", "float-quantized"},
          {"quantization_status", "compressed"},
          {"config_groups", {{"group_0", group}}},
          {"ignore", {head}}};
}

}  // namespace

void write_fp8_folder(const Conversion& conversion, const std::filesystem::path& folder) {
  FolderWriter writer(conversion, folder);
  Progress progress("layers", conversion.model.spec.layer_count(), Progress::Unit::Items);
  for (int layer = 0; layer < conversion.model.spec.layer_count(); ++layer, progress.add(1)) {
    for (const auto& [part, modules] : writer.modules_of(layer)) {
      for (const std::string& module : modules) {
        const quant::WeightRows& source = *writer.source().matrix(module);
        with_float_type(std::get<FloatType>(source.encoding()), [&]<typename T>(T) {
          add_module<T>(module, source, conversion.pool, writer);
        });
      }
    }
  }
  writer.finish(config_ignoring(writer.written_head()));
}

}  // namespace chaski::convert

#include "model/built_in_shapes.h"

#include <array>

#include "base/strings.h"

namespace chaski::model {
namespace {

using enum FloatType;
using enum Rope::Scaling;

struct Shape {
  std::string_view name;
  int layers, hidden, feed_forward, heads, kv_heads, vocabulary, context;
  double theta;
  FloatType type = F16;
  Rope::Scaling scaling = None;
  int factor = 1;
  bool tied = false;
};

constexpr int kLlama3OriginalContext = 8192;

constexpr auto kShapes = std::to_array<Shape>({
    {"llama-7b", 32, 4096, 11008, 32, 32, 32000, 2048, 1e4},
    {"llama-13b", 40, 5120, 13824, 40, 40, 32000, 2048, 1e4},
    {"llama-30b", 60, 6656, 17920, 52, 52, 32000, 2048, 1e4},
    {"llama-65b", 80, 8192, 22016, 64, 64, 32000, 2048, 1e4},
    {"llama2-7b", 32, 4096, 11008, 32, 32, 32000, 4096, 1e4},
    {"llama2-13b", 40, 5120, 13824, 40, 40, 32000, 4096, 1e4},
    {"llama2-70b", 80, 8192, 28672, 64, 8, 32000, 4096, 1e4},
    {"llama3-8b", 32, 4096, 14336, 32, 8, 128256, 8192, 5e5, BF16},
    {"llama3-70b", 80, 8192, 28672, 64, 8, 128256, 8192, 5e5, BF16},
    {"llama3.1-8b", 32, 4096, 14336, 32, 8, 128256, 131072, 5e5, BF16, Llama3, 8},
    {"llama3.1-70b", 80, 8192, 28672, 64, 8, 128256, 131072, 5e5, BF16, Llama3, 8},
    {"llama3.1-405b", 126, 16384, 53248, 128, 8, 128256, 131072, 5e5, BF16, Llama3, 8},
    {"llama3.2-1b", 16, 2048, 8192, 32, 8, 128256, 131072, 5e5, BF16, Llama3, 32, true},
    {"llama3.2-3b", 28, 3072, 8192, 24, 8, 128256, 131072, 5e5, BF16, Llama3, 32, true},
    {"codellama-7b", 32, 4096, 11008, 32, 32, 32016, 16384, 1e6, BF16},
    {"codellama-13b", 40, 5120, 13824, 40, 40, 32016, 16384, 1e6, BF16},
    {"codellama-34b", 48, 8192, 22016, 64, 8, 32000, 16384, 1e6, BF16},
    {"chinese-llama-2-7b", 32, 4096, 11008, 32, 32, 55296, 4096, 1e4},
    {"chinese-llama-2-13b", 40, 5120, 13824, 40, 40, 55296, 4096, 1e4},
    {"chinese-llama-2-7b-16k", 32, 4096, 11008, 32, 32, 55296, 16384, 1e4, F16, Linear, 4},
    {"chinese-llama-2-13b-16k", 40, 5120, 13824, 40, 40, 55296, 16384, 1e4, F16, Linear, 4},
});

std::string plain(std::string_view name) {
  std::string result = to_lower(name);
  std::erase(result, '-');
  return result;
}

ModelSpec spec_of(const Shape& shape) {
  const int head_size = shape.hidden / shape.heads;
  return {.architecture = "llama",
          .layers = shape.layers,
          .hidden = shape.hidden,
          .feed_forward = shape.feed_forward,
          .heads = shape.heads,
          .kv_heads = shape.kv_heads,
          .head_size = head_size,
          .vocabulary = shape.vocabulary,
          .declared_context = shape.context,
          .norm_epsilon = 1e-5F,
          .rope = {.theta = shape.theta,
                   .dimensions = head_size,
                   .scaling = shape.scaling,
                   .factor = 1.0 * shape.factor,
                   .original_context = shape.scaling == Llama3 ? kLlama3OriginalContext
                                                               : shape.context / shape.factor},
          .tied_embeddings = shape.tied,
          .declared_type = shape.type};
}

}  // namespace

std::optional<ModelSpec> built_in_shape(std::string_view name) {
  for (const Shape& shape : kShapes) {
    if (plain(shape.name) == plain(name)) return spec_of(shape);
  }
  return std::nullopt;
}

std::vector<std::string_view> built_in_shape_names() {
  std::vector<std::string_view> names;
  names.reserve(kShapes.size());
  for (const Shape& shape : kShapes) names.push_back(shape.name);
  return names;
}

}  // namespace chaski::model

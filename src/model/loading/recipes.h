#pragma once

#include <optional>
#include <string_view>

#include "model/projections.h"
#include "quant/format.h"

// Which format each matrix gets under a name that `--quantization` takes, in any case.
namespace chaski::model {

/// What a mixed recipe needs to know of a matrix.
struct MatrixPlace {
  std::optional<Part> part;   ///< absent for the embedding and the head
  bool makes_logits = false;  ///< it is the head, or an embedding that serves as one
  bool makes_values = false;  ///< it is or includes the V of Part::Qkv
  int columns;
  int layer = 0;
  int layers = 1;
  bool is_expert = false;  ///< a routed one
};

/// For a GGUF type or Q4_K_M; null for any other name. A type whose blocks do not divide a row
/// gives way to the one that llama.cpp uses.
const quant::Format* gguf_format_at(std::string_view recipe, const MatrixPlace& place);

/// For w8a16, w4a16 and fp8, which apply to the layers' matrices.
std::optional<quant::Format> load_time_format(std::string_view recipe, int columns);

}  // namespace chaski::model

#include "model/loading/tensor_finder.h"

#include <algorithm>
#include <cstring>

#include <fmt/ranges.h>

#include "base/error.h"
#include "checkpoint/layout.h"
#include "model/config/wrappers.h"
#include "model/loading/stored_rows.h"
#include "model/schemes/stored_module.h"
#include "quant/fp4.h"

namespace chaski::model {
namespace {

bool changes_nothing(const std::string& name, const checkpoint::Tensor& tensor) {
  // Only the inputs of FP8 matmuls are rounded with a fixed scale, and tables of positions
  // are computed.
  for (const char* ending :
       {".inv_freq", "rope.freqs", ".cos_cached", ".sin_cached", ".position_ids", ".token_type_ids",
        ".future_mask", ".input_scale", ".activation_scale", ".input_global_scale",
        ".input_zero_point", ".q_scale", ".prob_scale", "._extra_state"}) {
    if (name.ends_with(ending)) return true;
  }
  // Heads that score a text, as reward models and rerankers have, do not feed the logits.
  for (const char* start : {"v_head.", "score.", "cls.output."}) {
    if (name.starts_with(start)) return true;
  }
  // GPTQ gives every module a bias, and compressed-tensors every scale a zero point.
  return (name.ends_with(".bias") || name.ends_with("_zero_point")) && !tensor.bytes.empty() &&
         std::ranges::all_of(tensor.bytes, [](std::byte byte) { return byte == std::byte{0}; });
}

const quant::Format& format_of(const std::string& name, const checkpoint::Tensor& tensor) {
  const quant::Format* format = quant::find_format(tensor.type);
  if (format == nullptr) {
    fail(
        "{}: the tensor {} has the type {}, which chaski cannot run; use a copy of the model in {}",
        tensor.file->path().string(), name, tensor.type, quant::format_names());
  }
  return *format;
}

}  // namespace

bool TensorFinder::has_any_under(const std::string& prefix) const {
  const auto next = checkpoint_.tensors.lower_bound(prefix);
  return next != checkpoint_.tensors.end() && next->first.starts_with(prefix);
}

std::vector<std::int64_t> TensorFinder::shape_of(std::string_view tensor) const {
  const auto entry = checkpoint_.tensors.find(tensor);
  return entry == checkpoint_.tensors.end() ? std::vector<std::int64_t>() : entry->second.shape;
}

void TensorFinder::skip_all_under(const std::string& prefix) {
  for (auto entry = checkpoint_.tensors.lower_bound(prefix);
       entry != checkpoint_.tensors.end() && entry->first.starts_with(prefix); ++entry)
    skip(entry->first);
}

ops::LinearWeights TensorFinder::linear(const std::string& module, int rows, int columns,
                                        bool has_bias) {
  quant::Weights& matrix = matrices_[module];
  StoredModule stored(checkpoint_, module, rows, columns, found_);
  if (!matrix && stored.is_quantized()) {
    if (!scheme_) stored.refuse("no config names its quantisation");
    matrix = scheme_->read(stored);
  }
  if (!matrix) matrix = rows_of(module + ".weight", {rows, columns});
  // In GGUF, NVFP4's scale for the whole matrix is a tensor of its own.
  if (stored.find("scale") != nullptr && stored.find("weight") != nullptr &&
      stored.find("weight")->type == "NVFP4") {
    quant::Format format = *quant::find_format("NVFP4");
    format.encoding = quant::nvfp4_format(stored.take_scale("scale"));
    matrix = stored_rows(*stored.find("weight"), format);
  }
  return {{matrix}, has_bias ? vector(module + ".bias", rows) : std::vector<float>()};
}

ops::LinearWeights TensorFinder::linear_in_stack(const std::string& module, const StackPlace& place,
                                                 int rows, int columns, bool has_bias) {
  const StackSlice slice = slice_of_stack(checkpoint_, module, place);
  TensorFinder finder(slice.checkpoint, scheme_);
  ops::LinearWeights weights = finder.linear(module, rows, columns, has_bias);
  for (const std::string& name : finder.found_) found_.insert(slice.stored_names.at(name));
  return weights;
}

quant::Weights TensorFinder::table(const std::string& module, int rows, int columns) {
  const StoredModule stored(checkpoint_, module, rows, columns, found_);
  if (stored.is_quantized()) stored.refuse("only GGUF's embeddings may be quantised");
  return rows_of(module + ".weight", {rows, columns});
}

ops::NormWeights TensorFinder::norm(const std::string& module, int size, bool has_bias) {
  // The first BERTs keep TensorFlow's names.
  if (has(module + ".gamma"))
    return {vector(module + ".gamma", size), vector(module + ".beta", size)};
  return {vector(module + ".weight", size),
          has_bias ? vector(module + ".bias", size) : std::vector<float>()};
}

std::vector<float> TensorFinder::vector(const std::string& tensor, int size) {
  const quant::Weights row = rows_of(tensor, {size});
  std::vector<float> values(size);
  quant::dequantize_row(*row, 0, values);
  row->release(0, 1);
  return values;
}

std::vector<float> TensorFinder::taps(const std::string& tensor, int channels, int taps) {
  found_.insert(tensor);
  // PyTorch's has an axis for the one input of each channel, and GGUF's does not.
  using Shape = std::vector<std::int64_t>;
  const checkpoint::Tensor& stored =
      require(checkpoint_.tensors, tensor,
              shape_of(tensor).size() == 2 ? Shape{channels, taps} : Shape{channels, 1, taps});
  const quant::Weights rows = stored_rows(stored, format_of(tensor, stored));
  std::vector<float> values(std::size_t{1} * channels * taps);
  for (int channel = 0; channel < channels; ++channel)
    quant::dequantize_row(*rows, channel,
                          std::span(values).subspan(std::size_t{1} * channel * taps, taps));
  return values;
}

std::vector<std::int64_t> TensorFinder::integers(const std::string& tensor, int size) {
  found_.insert(tensor);
  const checkpoint::Tensor& stored = require(checkpoint_.tensors, tensor, {size});
  std::vector<std::int64_t> values(size);
  if (stored.type != "I64" || stored.bytes.size() != std::span(values).size_bytes())
    fail("{}: the tensor {} should hold 64-bit integers, not {}", stored.file->path().string(),
         tensor, stored.type);
  std::memcpy(values.data(), stored.bytes.data(), stored.bytes.size());
  return values;
}

float TensorFinder::scalar(const std::string& tensor) {
  const std::size_t dot = tensor.rfind('.');
  StoredModule stored(checkpoint_, tensor.substr(0, dot), 1, 1, found_);
  return stored.take_floats(tensor.substr(dot + 1), 1, 1).number(0, 0);
}

void TensorFinder::check_leftovers() const {
  const bool has_towers = wrapped_type_of(checkpoint_).has_value();
  const auto check = [&](const checkpoint::Tensors& tensors) {
    for (const auto& [name, tensor] : tensors) {
      if (found_.contains(name) || changes_nothing(name, tensor)) continue;
      if (has_towers && checkpoint::is_of_a_tower(name)) continue;
      fail(
          "{}: the config gives no use to the tensor {:.200} ({} {}), and ignoring it could change "
          "the results; check that the config and the weights are of one model",
          checkpoint_.path.string(), name, tensor.type, tensor.shape);
    }
  };
  check(checkpoint_.tensors);
  for (const checkpoint::Tensors& rank : checkpoint_.later_ranks) check(rank);
}

quant::Weights TensorFinder::rows_of(const std::string& name,
                                     const std::vector<std::int64_t>& shape) {
  found_.insert(name);
  const auto first = checkpoint_.tensors.find(name);
  // llama.cpp's programs drop the outer axis of a matrix of one row.
  if (shape.size() == 2 && shape[0] == 1 && shape_of(name).size() == 1)
    return piece_of(checkpoint_.tensors, name, {shape[1]});
  const std::int64_t ranks = 1 + std::ssize(checkpoint_.later_ranks);
  if (ranks == 1 || shape.size() == 1 || first == checkpoint_.tensors.end() ||
      first->second.shape.size() != 2) {
    return piece_of(checkpoint_.tensors, name, shape);
  }
  // The axis of the cut differs by matrix and by generation, and the piece's shape tells it.
  const int axis = first->second.shape[0] == shape[0] ? 1 : 0;
  if (shape[axis] % ranks != 0)
    fail("{}: {} files cannot share {} evenly; check that none is missing",
         checkpoint_.path.string(), ranks, name);
  std::vector<std::int64_t> piece = shape;
  piece[axis] /= ranks;
  std::vector pieces = {piece_of(checkpoint_.tensors, name, piece)};
  for (const checkpoint::Tensors& rank : checkpoint_.later_ranks)
    pieces.push_back(piece_of(rank, name, piece));
  return quant::joined_rows(pieces, axis == 1);
}

quant::Weights TensorFinder::piece_of(const checkpoint::Tensors& rank, const std::string& name,
                                      const std::vector<std::int64_t>& shape) const {
  // An unknown type is the likelier cause of another shape, so it is named first.
  if (const auto entry = rank.find(name); entry != rank.end()) format_of(name, entry->second);
  const checkpoint::Tensor& tensor = require(rank, name, shape);
  return stored_rows(tensor, format_of(name, tensor));
}

const checkpoint::Tensor& TensorFinder::require(const checkpoint::Tensors& rank,
                                                const std::string& name,
                                                const std::vector<std::int64_t>& shape) const {
  const auto entry = rank.find(name);
  if (entry == rank.end()) {
    fail("{} lacks the tensor {}; check that the config and the weights are of one model",
         checkpoint_.path.string(), name);
  }
  const checkpoint::Tensor& tensor = entry->second;
  if (tensor.shape != shape) {
    fail(
        "{}: the tensor {} has the shape {}, but the config implies {}; check that they are of one "
        "model, and that no file is missing",
        tensor.file->path().string(), name, tensor.shape, shape);
  }
  return tensor;
}

}  // namespace chaski::model

#pragma once

#include <variant>

#include "backend/cuda/runtime/device_memory.h"

namespace chaski::backend::cuda {

/// Neighbouring segments of a matrix that one matmul can take together.
struct Stack {
  std::vector<quant::Weights> segments;
  int rows = 0;

  const quant::WeightRows::Shape& shape() const { return segments[0]->shape(); }
  /// Null for floats.
  const quant::TileFormat* tile() const {
    return std::get_if<quant::TileFormat>(&shape().encoding);
  }
  /// Whether the card rounds them from floats.
  bool is_unrounded() const { return segments[0]->unrounded() != nullptr; }
  /// With no memory yet.
  Tiles tiles() const;
  std::uint64_t device_bytes() const;
  /// As in quant::WeightRows::Shape, for all the segments.
  std::optional<float> input_scale() const;
};

/// With floats in `type`. All but the last end at a multiple of kPadding rows: a matrix whose
/// segments do not allow that, as no published model's do, becomes floats.
std::vector<Stack> stacks_of(const ops::LinearWeights& linear, FloatType type);

/// All of it as floats.
Stack float_stack_of(const ops::LinearWeights& linear, FloatType type);

/// The scale of an FP8 input that serves two matmuls.
std::optional<float> common_input_scale(std::optional<float> one, std::optional<float> other);

struct DeviceMatrix final : Matrix {
  /// Makes some columns of the output.
  struct Part {
    int first_output, outputs;  ///< padded
    quant::Encoding encoding;
    std::variant<Rows, Tiles> weights;
    std::shared_ptr<const std::byte> order;  ///< for Gather, if the inputs need it
    Memory memory;
  };

  DeviceMatrix(int columns, DeviceFloats bias) : columns(columns), bias(std::move(bias)) {}

  int columns;
  DeviceFloats bias;
  std::vector<Part> parts;
  /// Set if it is one part that the card can multiply in FP8.
  std::optional<float> input_scale;
  const float* row_scales = nullptr;
  /// For a gate: the up projection whose codes and row scales follow its own, in its memory.
  const DeviceMatrix* joined_up = nullptr;
};

/// Moves two FP8 matrices of one shape into one piece of memory. It leaves any others as they are.
void join_gate_and_up(Gpu& gpu, DeviceMatrix& gate, DeviceMatrix& up);

}  // namespace chaski::backend::cuda

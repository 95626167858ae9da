#include "backend/cpu/product.h"

#include <algorithm>
#include <limits>

namespace chaski::backend::cpu {
namespace {

using Type = InputFormat::Type;

// A piece is a band times some tokens. With more of them its sums would leave the L2 cache, and
// with fewer, unpacking the band would weigh.
constexpr int kMostPieceTokens = 256;
constexpr int kFewestPieceTokens = 64;
constexpr int kPiecesPerThread = 8;

constexpr std::size_t kSumBytes = sizeof(float) * kMostPieceTokens * kBandRows;
constexpr std::size_t kThreadBytes = 2 * kSumBytes + kProductScratchBytes;
constexpr int kMostInputFormats = 3;  // of Q, K and V

std::size_t input_bytes_for(int rows, int columns) {
  return std::size_t{1} * rows * divide_up(columns, kSpanColumns) * span_bytes(Type::Float32);
}

bool sums_fit_16_bits(const quant::TileFormat& format) {
  if (format.table || format.code_bits == 8) return false;
  const int farthest = std::max(format.zero, (1 << format.code_bits) - 1 - format.zero);
  return farthest * 127 * format.group / 2 <= std::numeric_limits<std::int16_t>::max();
}

void write_sums(const float* sums, const PackedMatrix::Band& band, int first_token, int tokens,
                Multiplier::Write write, FloatRows& out) {
  for (int token = 0; token < tokens; ++token, sums += kBandRows) {
    float* row = out.row(first_token + token) + band.first_row;
    if (write == Multiplier::Write::Add) {
      for (int i = 0; i < band.rows; ++i) row[i] += sums[i];
    } else {
      std::copy_n(sums, band.rows, row);
    }
  }
}

}  // namespace

InputFormat input_format_for(const quant::Encoding& encoding, const Kernels& kernels,
                             FloatType dtype) {
  if (dtype == FloatType::F32) return {};
  if (const auto* tile = std::get_if<quant::TileFormat>(&encoding)) {
    return {Type::Int8, tile->group, tile->zero, sums_fit_16_bits(*tile)};
  }
  const bool native = kernels.multiplies_bfloat16 && encoding == quant::Encoding(FloatType::BF16);
  return {native ? Type::BFloat16 : Type::Float32};
}

Multiplier::Multiplier(const Kernels& kernels, ThreadPool& pool, FloatType dtype, int most_rows,
                       int most_columns)
    : kernels_(kernels),
      pool_(pool),
      dtype_(dtype),
      input_bytes_(input_bytes_for(most_rows, most_columns)),
      thread_pages_(pool.size() * kThreadBytes, Pages::Size::Huge) {}

std::size_t Multiplier::bytes_for(int threads, int most_rows, int most_columns) {
  return threads * kThreadBytes + kMostInputFormats * input_bytes_for(most_rows, most_columns);
}

void Multiplier::multiply(const Input& input, const PackedMatrix& weights, Write write,
                          FloatRows& out) {
  prepare(input, {&weights});
  for_each_piece(std::ssize(weights.bands()), input.count, [&](const Piece& piece, int thread) {
    write_sums(sums_of(weights, piece, thread, 0), weights.bands()[piece.band], piece.first_token,
               piece.tokens, write, out);
  });
}

void Multiplier::multiply_gated(const Input& input, const PackedMatrix& gate,
                                const PackedMatrix& up, FloatRows& out) {
  prepare(input, {&gate, &up});
  for_each_piece(std::ssize(up.bands()), input.count, [&](const Piece& piece, int thread) {
    const float* gates = sums_of(gate, piece, thread, 0);
    float* values = sums_of(up, piece, thread, 1);
    kernels_.apply_gates(gates, piece.tokens * kBandRows, values);
    write_sums(values, up.bands()[piece.band], piece.first_token, piece.tokens, Write::Replace,
               out);
  });
}

void Multiplier::prepare(const Input& input, std::initializer_list<const PackedMatrix*> matrices) {
  prepared_.clear();
  for (const PackedMatrix* matrix : matrices) {
    for (const quant::Encoding& encoding : matrix->encodings()) {
      const InputFormat format = input_format_for(encoding, kernels_, dtype_);
      if (std::ranges::count(prepared_, format, &Prepared::format) > 0) continue;
      if (prepared_.size() == input_pages_.size()) {
        input_pages_.emplace_back(input_bytes_, Pages::Size::Huge);
      }
      prepared_.push_back({format, input_pages_[prepared_.size()].data(),
                           std::size_t{1} * input.count * span_bytes(format.type)});
    }
  }
  pool_.for_each(input.count, [&](int token, int /*thread*/) {
    for (const Prepared& prepared : prepared_) {
      kernels_.prepare_input(
          prepared.format, input.rows.row(input.first + token), input.rows.columns(),
          prepared.spans + token * span_bytes(prepared.format.type), prepared.span_stride);
    }
  });
}

template <typename Work>
void Multiplier::for_each_piece(int bands, int tokens, const Work& work) {
  if (tokens == 0) return;
  const int for_balance = pool_.size() == 1 ? 1 : divide_up(kPiecesPerThread * pool_.size(), bands);
  const int cuts = std::max(divide_up(tokens, kMostPieceTokens),
                            std::min(for_balance, tokens / kFewestPieceTokens));
  pool_.for_each(bands * cuts, [&](int index, int thread) {
    const auto boundary = [&](std::int64_t cut) { return static_cast<int>(tokens * cut / cuts); };
    const int first = boundary(index / bands);
    work(Piece{index % bands, first, boundary(index / bands + 1) - first}, thread);
  });
}

float* Multiplier::sums_of(const PackedMatrix& weights, const Piece& piece, int thread, int slot) {
  const PackedMatrix::Band& band = weights.bands()[piece.band];
  std::byte* own = thread_pages_.data() + thread * kThreadBytes;
  auto* sums = reinterpret_cast<float*>(own + slot * kSumBytes);
  std::fill_n(sums, piece.tokens * kBandRows, 0.0F);
  for (int token = 0; !weights.bias().empty() && token < piece.tokens; ++token) {
    std::copy_n(&weights.bias()[band.first_row], band.rows, sums + token * kBandRows);
  }

  const Prepared& input = *std::ranges::find(
      prepared_, input_format_for(*band.encoding, kernels_, dtype_), &Prepared::format);
  const auto* float_type = std::get_if<FloatType>(band.encoding);
  kernels_.multiply({.weights = band.bytes,
                     .tile = std::get_if<quant::TileFormat>(band.encoding),
                     .float_type = float_type != nullptr ? *float_type : FloatType::F32,
                     .columns = round_up(weights.columns(), kBlockColumns),
                     .weight_span_bytes = band_bytes(*band.encoding, kSpanColumns),
                     .input_format = input.format,
                     .inputs = input.spans + piece.first_token * span_bytes(input.format.type),
                     .input_span_stride = input.span_stride,
                     .tokens = piece.tokens,
                     .sums = sums,
                     .scratch = own + 2 * kSumBytes});
  return sums;
}

}  // namespace chaski::backend::cpu

#include "backend/cpu/matmul/packed_matrix.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/units.h"

namespace chaski::backend::cpu {
namespace {

using quant::Tile;
using quant::TileFormat;

// The source of so many bytes is in memory beside its packed copy.
constexpr std::size_t kBytesPerRelease = 16 << 20;

template <int CodeBits>
void pack_codes(const std::uint8_t* codes, int blocks, std::byte* words) {
  for (int block = 0; block < blocks; ++block, codes += kBlockColumns) {
    std::array<std::uint32_t, CodeBits> packed{};
#pragma GCC unroll 24
    for (int i = 0; i < kQuadsPerBlock * quant::kMaxFields; ++i) {
      const int quad = i / quant::kMaxFields;
      const quant::Field field = quant::field_of(CodeBits, quad, i % quant::kMaxFields);
      packed[field.word] |= field.packed(load_unaligned<std::uint32_t>(codes + 4 * quad));
    }
    for (int word = 0; word < CodeBits; ++word) {
      store_unaligned(words + (block * CodeBits + word) * kWordBytes, packed[word]);
    }
  }
}

void pack_tile(const TileFormat& format, const Tile& tile, int blocks, int row, std::byte* span) {
  constexpr std::array kPackers = {pack_codes<2>, pack_codes<3>, pack_codes<4>,
                                   pack_codes<5>, pack_codes<6>, pack_codes<8>};
  store_factors(format, tile, kBandRows, row, span);
  kPackers[std::min(format.code_bits, 7) - 2](tile.codes.data(), blocks,
                                              span + factor_bytes(format) + 4 * row);
}

void unpack_tile(const TileFormat& format, const std::byte* span, int blocks, int row, Tile& tile) {
  load_factors(format, span, kBandRows, row, tile);
  for (int index = 0; index < blocks * kQuadsPerBlock; ++index) {
    const int quad = index % kQuadsPerBlock;
    const std::byte* words = span + factor_bytes(format) + 4 * row +
                             index / kQuadsPerBlock * format.code_bits * kWordBytes;
    std::uint32_t four = 0;
    for (int i = 0; i < quant::kMaxFields; ++i) {
      const quant::Field field = quant::field_of(format.code_bits, quad, i);
      four |= field.unpacked(load_unaligned<std::uint32_t>(words + field.word * kWordBytes));
    }
    store_unaligned(&tile.codes[4 * index], four);
  }
}

int blocks_in_span(int columns, int first) {
  return divide_up(std::min(kSpanColumns, columns - first), kBlockColumns);
}

using Band = PackedMatrix::Band;

// These pack the `count` columns from `first`, which starts a span.

void pack_tiles(const Band& band, int first, int count, std::byte* out) {
  const auto& format = std::get<TileFormat>(band.source->encoding());
  const std::size_t span_size = band_bytes(band.source->encoding(), kSpanColumns);
  Tile tile{};
  for (int column = first; column < first + count; column += kSpanColumns, out += span_size) {
    for (int row = 0; row < band.rows; ++row) {
      band.source->read_tile(band.first_source_row + row, column / kSpanColumns, tile);
      pack_tile(format, tile, blocks_in_span(first + count, column), row, out);
    }
  }
}

/// A `Unit` is what a row has together in a word.
template <typename Unit>
void pack_floats(const Band& band, int first, int count, std::byte* out) {
  constexpr int kRowsTogether = 16;  // enough to write whole cache lines
  const std::size_t units = packed_row_bytes(band.source->encoding(), count) / sizeof(Unit);
  const std::size_t stride = units + 16;
  std::vector<Unit> rows(kRowsTogether * stride);
  for (int top = 0; top < band.rows; top += kRowsTogether) {
    for (int row = 0; row < std::min(kRowsTogether, band.rows - top); ++row) {
      band.source->read_floats(band.first_source_row + top + row, first, count,
                               reinterpret_cast<std::byte*>(&rows[row * stride]));
    }
    Unit* words = reinterpret_cast<Unit*>(out) + top;
    for (std::size_t unit = 0; unit < units; ++unit) {
      for (int row = 0; row < kRowsTogether; ++row) {
        words[unit * kBandRows + row] = rows[row * stride + unit];
      }
    }
  }
}

void pack_columns(const Band& band, int first, int count, std::byte* out) {
  const auto* type = std::get_if<FloatType>(&band.source->encoding());
  if (type == nullptr) return pack_tiles(band, first, count, out);
  if (*type == FloatType::F16) return pack_floats<std::uint16_t>(band, first, count, out);
  pack_floats<std::uint32_t>(band, first, count, out);
}

void pack_segment(std::span<const Band> bands, std::size_t band_size, ThreadPool& pool,
                  Progress* progress) {
  const std::size_t most = std::max<std::size_t>(kBytesPerRelease / band_size, pool.size());
  for (std::size_t first = 0; first < bands.size(); first += most) {
    const std::span batch = bands.subspan(first, std::min(most, bands.size() - first));
    pool.for_each(static_cast<int>(batch.size()), [&](int index, int /*thread*/) {
      pack_columns(batch[index], 0, batch[index].segment->stored_columns(), batch[index].bytes);
    });
    const int rows = batch.back().first_row + batch.back().rows - batch[0].first_row;
    batch[0].source->release(batch[0].first_source_row, rows);
    if (progress != nullptr) progress->add(rows * band_size / kBandRows);
  }
}

}  // namespace

void Band::pack_span(int span, std::byte* out) const {
  const int first = span * kSpanColumns;
  pack_columns(*this, first, std::min(kSpanColumns, segment->stored_columns() - first), out);
}

PackedMatrix::PackedMatrix(const ops::LinearWeights& linear)
    : sources_(linear.segments), bias_(linear.bias), bytes_(bytes_for(linear)) {
  for (const quant::Weights& segment : sources_) {
    quant::WeightRows::Shape& shape = segments_.emplace_back(segment->shape());
    if (shape.order && segments_[0].order && *shape.order == *segments_[0].order)
      shape.order = segments_[0].order;
  }
  int rows_before = 0;
  for (std::size_t index = 0; index < sources_.size(); ++index) {
    const quant::WeightRows& source = *sources_[index];
    for (int row = 0; row < source.rows(); row += kBandRows) {
      bands_.push_back({&segments_[index], nullptr, rows_before + row,
                        std::min(kBandRows, source.rows() - row), &source, row});
    }
    rows_before += source.rows();
  }
}

PackedMatrix::PackedMatrix(const ops::LinearWeights& linear, ThreadPool& pool, Progress& progress)
    : PackedMatrix(linear) {
  pages_ = Pages(bytes_, Pages::Size::Huge);
  pack(pages_.data(), pool, &progress);
}

void PackedMatrix::pack(std::byte* memory, ThreadPool& pool, Progress* progress) {
  std::span<Band> rest = bands_;
  for (const quant::WeightRows::Shape& segment : segments_) {
    const std::size_t size = band_bytes(segment.encoding, segment.stored_columns());
    const std::span own = rest.first(divide_up(segment.rows, kBandRows));
    for (Band& band : own) band.bytes = std::exchange(memory, memory + size);
    pack_segment(own, size, pool, progress);
    rest = rest.subspan(own.size());
  }
}

void PackedMatrix::leave_in_file() {
  for (Band& band : bands_) band.bytes = nullptr;
}

void PackedMatrix::release_source() const {
  for (const quant::Weights& source : sources_) source->release(0, source->rows());
}

std::size_t PackedMatrix::bytes_for(const ops::LinearWeights& linear) {
  std::size_t bytes = 0;
  for (const quant::Weights& segment : linear.segments) {
    bytes += divide_up(segment->rows(), kBandRows) *
             band_bytes(segment->encoding(), segment->shape().stored_columns());
  }
  return bytes;
}

void PackedMatrix::read_row(int row, float* weights) const {
  const Band& band = *std::prev(std::ranges::upper_bound(bands_, row, {}, &Band::first_row));
  const quant::Encoding& encoding = band.segment->encoding;
  ensure(!band.segment->order, "an embedding has its columns in order");
  row -= band.first_row;
  if (band.bytes == nullptr)
    return dequantize_row(*band.source, band.first_source_row + row,
                          {weights, weights + columns()});
  if (const auto* type = std::get_if<FloatType>(&encoding)) {
    return with_float_type(*type, [&]<typename T>(T) {
      constexpr int kTogether = std::is_same_v<T, BFloat16> ? 2 : 1;
      const auto* values = reinterpret_cast<const T*>(band.bytes) + row * kTogether;
      for (int i = 0; i < columns(); ++i) {
        weights[i] = to_float(values[(i - i % kTogether) * kBandRows + i % kTogether]);
      }
    });
  }
  const auto& format = std::get<TileFormat>(encoding);
  Tile tile{};
  for (int first = 0; first < columns(); first += kSpanColumns) {
    unpack_tile(format, band.bytes + band_bytes(encoding, first), blocks_in_span(columns(), first),
                row, tile);
    dequantize(format, tile,
               {weights + first, weights + std::min(first + kSpanColumns, columns())});
  }
}

}  // namespace chaski::backend::cpu

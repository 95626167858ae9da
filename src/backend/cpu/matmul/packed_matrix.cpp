#include "backend/cpu/matmul/packed_matrix.h"

#include <algorithm>
#include <utility>

#include "backend/cpu/compressed_span.h"
#include "base/error.h"
#include "base/units.h"

namespace chaski::backend::cpu {
namespace {

using quant::Tile;
using quant::TileFormat;

// The source of so many bytes is in memory beside its packed copy.
constexpr std::size_t kBytesPerRelease = 16 << 20;
// Bands that wait to be compressed are in memory a third time, and should stay in the cache.
constexpr std::size_t kBytesPerCompression = 4 << 20;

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

void pack_band(const Band& band, std::byte* out) {
  pack_columns(band, 0, band.segment->stored_columns(), out);
}

std::size_t plain_size(const Band& band) {
  return band_bytes(band.segment->encoding, band.segment->stored_columns());
}

/// Calls `visit(span, columns)` for each span of a band, with its columns in whole blocks.
void for_each_span(const Band& band, const auto& visit) {
  const int columns = band.segment->stored_columns();
  for (int first = 0; first < columns; first += kSpanColumns)
    visit(first / kSpanColumns, blocks_in_span(columns, first) * kBlockColumns);
}

std::size_t held_size(const Band& band) {
  if (band.header_bytes == 0) return plain_size(band);
  std::size_t size = 0;
  for_each_span(band, [&](int /*span*/, int columns) {
    size += compressed_span_bytes(columns, band.header_bytes);
  });
  return size;
}

/// Gives the bands their places from `memory` on, and moves that past them.
void place(std::span<Band> bands, std::byte*& memory) {
  for (Band& band : bands) band.bytes = std::exchange(memory, memory + held_size(band));
}

/// Compresses each band that gains an eighth by it. `plain` has room for all of them, uncompressed.
void pack_compressed(std::span<Band> bands, Packer packer, std::byte* plain, std::byte*& memory) {
  const std::size_t size = plain_size(bands[0]), stride = band_bytes(FloatType::BF16, kSpanColumns);
  packer.pool.for_each(std::ssize(bands), [&](int index, int /*thread*/) {
    Band& band = bands[index];
    std::byte* own = plain + index * size;
    if (band.rows < kBandRows) std::fill_n(own, size, std::byte{0});
    pack_band(band, own);
    int most = 0;
    for_each_span(band, [&](int span, int columns) {
      most = std::max(most, packer.kernels.count_exceptions(own + span * stride, columns));
    });
    band.header_bytes = header_bytes_for(most);
    if (held_size(band) > size - size / 8) band.header_bytes = 0;
  });
  place(bands, memory);
  packer.pool.for_each(std::ssize(bands), [&](int index, int /*thread*/) {
    const Band& band = bands[index];
    const std::byte* own = plain + index * size;
    if (band.header_bytes == 0) return void(std::copy_n(own, size, band.bytes));
    for_each_span(band, [&](int span, int columns) {
      packer.kernels.compress_span(own + span * stride, columns, band.header_bytes,
                                   band.bytes + span * band.span_stride());
    });
  });
}

/// Moves `memory` past the bands.
void pack_segment(std::span<Band> bands, Packer packer, Progress* progress, std::byte*& memory) {
  const std::size_t size = plain_size(bands[0]);
  const bool compresses = packer.kernels.compress_span != nullptr &&
                          bands[0].segment->encoding == quant::Encoding(FloatType::BF16);
  const std::size_t most =
      std::min(bands.size(),
               std::max<std::size_t>((compresses ? kBytesPerCompression : kBytesPerRelease) / size,
                                     packer.pool.size()));
  const Pages plain(compresses ? most * size : 0, Pages::Size::Huge);
  for (std::size_t first = 0; first < bands.size(); first += most) {
    const std::span batch = bands.subspan(first, std::min(most, bands.size() - first));
    if (compresses) {
      pack_compressed(batch, packer, plain.data(), memory);
    } else {
      place(batch, memory);
      packer.pool.for_each(std::ssize(batch), [&](int index, int /*thread*/) {
        pack_band(batch[index], batch[index].bytes);
      });
    }
    const int rows = batch.back().first_row + batch.back().rows - batch[0].first_row;
    batch[0].source->release(batch[0].first_source_row, rows);
    if (progress != nullptr) progress->add(rows * size / kBandRows);
  }
}

}  // namespace

std::size_t Band::span_stride() const {
  return header_bytes > 0 ? compressed_span_bytes(kSpanColumns, header_bytes)
                          : band_bytes(segment->encoding, kSpanColumns);
}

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

PackedMatrix::PackedMatrix(const ops::LinearWeights& linear, Packer packer, Progress& progress)
    : PackedMatrix(linear) {
  pages_ = Pages(bytes_, Pages::Size::Huge);
  pack(pages_.data(), packer, &progress);
}

void PackedMatrix::pack(std::byte* memory, Packer packer, Progress* progress) {
  std::byte* end = memory;
  std::span<Band> rest = bands_;
  for (const quant::WeightRows::Shape& segment : segments_) {
    const std::span own = rest.first(divide_up(segment.rows, kBandRows));
    if (!own.empty()) pack_segment(own, packer, progress, end);
    rest = rest.subspan(own.size());
  }
  held_bytes_ = end - memory;
}

void PackedMatrix::leave_in_file() {
  for (Band& band : bands_) {
    band.bytes = nullptr;
    band.header_bytes = 0;
  }
  held_bytes_ = bytes_;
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
  if (band.header_bytes > 0) {
    return for_each_span(band, [&](int span, int /*columns*/) {
      const int first = span * kSpanColumns;
      read_compressed_row(band.bytes + span * band.span_stride(), band.header_bytes, row,
                          {weights + first, weights + std::min(first + kSpanColumns, columns())});
    });
  }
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

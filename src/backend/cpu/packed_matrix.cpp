#include "backend/cpu/packed_matrix.h"

#include <algorithm>

#include "base/error.h"
#include "base/units.h"

namespace chaski::backend::cpu {
namespace {

using quant::Tile;
using quant::TileFormat;

// The source of so many bytes is in memory beside its packed copy.
constexpr std::size_t kBytesPerRelease = 16 << 20;

/// Calls `visit(value, offset, stored)` for each factor of one row's tile, its place in the span,
/// and a zero of the type that it has there.
template <typename TileOrConst, typename Visit>
void for_each_factor(const TileFormat& format, TileOrConst& tile, int row, const Visit& visit) {
  int start = 0;
  for (int kind = 0; kind < (format.has_offset ? 2 : 1); ++kind) {
    auto& factors = kind == 0 ? tile.scales : tile.offsets;
    const bool only_fine = kind == 1 && format.zero_points;
    const int coarse = only_fine ? 0 : format.two_level ? 1 : format.groups();
    for (int group = 0; group < coarse; ++group, start += format.coarse_bytes() * kBandRows) {
      if (format.wide) visit(factors.coarse[group], start + 4 * row, float{});
      if (!format.wide) visit(factors.coarse[group], start + 2 * row, Half{});
    }
    const int fine = only_fine || format.two_level ? format.groups() : 0;
    for (int group = 0; group < fine; ++group, start += kBandRows)
      visit(factors.fine[group], start + row, std::int8_t{});
  }
}

template <int CodeBits>
void pack_codes(const std::uint8_t* codes, int blocks, std::byte* words) {
  for (int block = 0; block < blocks; ++block, codes += kBlockColumns) {
    std::array<std::uint32_t, CodeBits> packed{};
    for (int quad = 0; quad < kQuadsPerBlock; ++quad) {
      const auto four = load_unaligned<std::uint32_t>(codes + 4 * quad);
      constexpr Plane kLow = low_plane(CodeBits);
      constexpr Plane kHigh = high_plane(CodeBits);
      packed[kLow.word(quad)] |= (four & kLow.mask()) << kLow.shift(quad);
      if constexpr (kHigh.bits > 0) {
        packed[kHigh.word(quad)] |= (four >> kHigh.first_bit & kHigh.mask()) << kHigh.shift(quad);
      }
    }
    for (int word = 0; word < CodeBits; ++word) {
      store_unaligned(words + (block * CodeBits + word) * kWordBytes, packed[word]);
    }
  }
}

void pack_tile(const TileFormat& format, const Tile& tile, int blocks, int row, std::byte* span) {
  constexpr std::array kPackers = {pack_codes<2>, pack_codes<3>, pack_codes<4>,
                                   pack_codes<5>, pack_codes<6>, pack_codes<8>};
  for_each_factor(format, tile, row, [&]<typename Stored>(auto value, int offset, Stored) {
    if constexpr (std::is_same_v<Stored, Half>) {
      store_unaligned(span + offset, from_float<Half>(value));
    } else {
      store_unaligned(span + offset, value);
    }
  });
  kPackers[std::min(format.code_bits, 7) - 2](tile.codes.data(), blocks,
                                              span + factor_bytes(format) + 4 * row);
}

void unpack_tile(const TileFormat& format, const std::byte* span, int blocks, int row, Tile& tile) {
  for_each_factor(format, tile, row,
                  [&]<typename T, typename Stored>(T& value, int offset, Stored) {
                    value = static_cast<T>(to_float(load_unaligned<Stored>(span + offset)));
                  });
  for (int index = 0; index < blocks * kQuadsPerBlock; ++index) {
    const int quad = index % kQuadsPerBlock;
    const std::byte* words = span + factor_bytes(format) + 4 * row +
                             index / kQuadsPerBlock * format.code_bits * kWordBytes;
    std::uint32_t four = 0;
    for (const Plane plane : {low_plane(format.code_bits), high_plane(format.code_bits)}) {
      if (plane.bits == 0) continue;
      const auto word = load_unaligned<std::uint32_t>(words + plane.word(quad) * kWordBytes);
      four |= (word >> plane.shift(quad) & plane.mask()) << plane.first_bit;
    }
    store_unaligned(&tile.codes[4 * index], four);
  }
}

int blocks_in_span(int columns, int first) {
  return divide_up(std::min(kSpanColumns, columns - first), kBlockColumns);
}

void pack_tiles(const quant::WeightRows& source, int first_row, const PackedMatrix::Band& band) {
  const auto& format = std::get<TileFormat>(source.encoding());
  const std::size_t span_size = band_bytes(source.encoding(), kSpanColumns);
  const int columns = source.shape().stored_columns();
  Tile tile{};
  for (int span = 0; span * kSpanColumns < columns; ++span) {
    for (int row = 0; row < band.rows; ++row) {
      source.read_tile(first_row + row, span, tile);
      pack_tile(format, tile, blocks_in_span(columns, span * kSpanColumns), row,
                band.bytes + span * span_size);
    }
  }
}

/// A `Unit` is what a row has together in a word.
template <typename Unit>
void pack_floats(const quant::WeightRows& source, int first_row, const PackedMatrix::Band& band) {
  constexpr int kRowsTogether = 16;  // enough to write whole cache lines
  const std::size_t units = packed_row_bytes(source.encoding(), source.columns()) / sizeof(Unit);
  const std::size_t stride = units + 16;
  std::vector<Unit> rows(kRowsTogether * stride);
  for (int first = 0; first < band.rows; first += kRowsTogether) {
    for (int row = 0; row < std::min(kRowsTogether, band.rows - first); ++row) {
      source.read_floats(first_row + first + row, 0, source.columns(),
                         reinterpret_cast<std::byte*>(&rows[row * stride]));
    }
    Unit* out = reinterpret_cast<Unit*>(band.bytes) + first;
    for (std::size_t unit = 0; unit < units; ++unit) {
      for (int row = 0; row < kRowsTogether; ++row) {
        out[unit * kBandRows + row] = rows[row * stride + unit];
      }
    }
  }
}

void pack_band(const quant::WeightRows& source, int first_row, const PackedMatrix::Band& band) {
  const auto* type = std::get_if<FloatType>(&source.encoding());
  if (type == nullptr) return pack_tiles(source, first_row, band);
  if (*type == FloatType::F16) return pack_floats<std::uint16_t>(source, first_row, band);
  pack_floats<std::uint32_t>(source, first_row, band);
}

}  // namespace

PackedMatrix::PackedMatrix(const model::Linear& linear, ThreadPool& pool, Progress& progress)
    : bias_(linear.bias) {
  std::size_t total = 0;
  for (const quant::Rows& segment : linear.segments) {
    quant::WeightRows::Shape& shape = segments_.emplace_back(segment->shape());
    if (shape.order && segments_[0].order && *shape.order == *segments_[0].order)
      shape.order = segments_[0].order;
    total += divide_up(shape.rows, kBandRows) * band_bytes(shape.encoding, shape.stored_columns());
  }
  pages_ = Pages(total, Pages::Size::Huge);

  std::byte* next = pages_.data();
  int rows_before = 0;
  for (std::size_t index = 0; index < linear.segments.size(); ++index) {
    const quant::WeightRows& source = *linear.segments[index];
    const std::size_t size = band_bytes(source.encoding(), source.shape().stored_columns());
    const int batch_rows = kBandRows * std::max<int>(kBytesPerRelease / size, pool.size());
    for (int first = 0; first < source.rows(); first += batch_rows) {
      const int rows = std::min(batch_rows, source.rows() - first);
      const std::size_t first_band = bands_.size();
      for (int row = first; row < first + rows; row += kBandRows, next += size) {
        bands_.push_back(
            {&segments_[index], next, rows_before + row, std::min(kBandRows, source.rows() - row)});
      }
      pool.for_each(divide_up(rows, kBandRows), [&](int band, int /*thread*/) {
        pack_band(source, first + band * kBandRows, bands_[first_band + band]);
      });
      source.release(first, rows);
      progress.add(rows * size / kBandRows);
    }
    rows_before += source.rows();
  }
}

void PackedMatrix::read_row(int row, float* weights) const {
  const Band& band = *std::prev(std::ranges::upper_bound(bands_, row, {}, &Band::first_row));
  const quant::Encoding& encoding = band.segment->encoding;
  ensure(!band.segment->order, "an embedding has its columns in order");
  row -= band.first_row;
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

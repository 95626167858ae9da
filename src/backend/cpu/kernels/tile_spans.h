#pragma once

#include "backend/cpu/kernels.h"
#include "backend/cpu/kernels/vector_math.h"

// Reading one span of a band of tiles; layout.h says what is where.
namespace chaski::backend::cpu {
namespace {

inline constexpr int kBandVectors = kBandRows / kLanes;

/// The levels of a span, unpacked in registers.
template <int CodeBits, bool HasTable>
struct Levels {
  const std::byte* words;
  const std::uint8_t* table;

  /// Quick only if `quad` is a constant once this is inlined.
  CHASKI_INLINE Ints at(int block, int quad, int row) const {
    const auto* first =
        reinterpret_cast<const std::uint32_t*>(words) + block * CodeBits * kBandRows + row;
    Bits codes = {};
    for_each_constant<quant::kMaxFields>([&](int index) __attribute__((always_inline)) {
      const quant::Field field = quant::field_of(CodeBits, quad, index);
      const auto word = load<Bits>(first + field.word * kBandRows);
      codes |= word >> (field.shift - field.first_bit) & field.mask();
    });
    return HasTable ? look_up(table, as<Ints>(codes)) : as<Ints>(codes);
  }
};

using ByteLevels = Levels<8, false>;

/// Calls `visit` with the Levels of the span at `span`.
template <typename Visit>
CHASKI_INLINE void with_levels(const quant::TileFormat& format, const std::byte* span,
                               const Visit& visit) {
  const std::byte* words = span + factor_bytes(format);
  const std::uint8_t* table = format.table ? format.table->data() : nullptr;
  switch (format.code_bits) {
    case 2:
      return table ? visit(Levels<2, true>{words, table}) : visit(Levels<2, false>{words, table});
    case 3:
      return table ? visit(Levels<3, true>{words, table}) : visit(Levels<3, false>{words, table});
    case 4:
      return table ? visit(Levels<4, true>{words, table}) : visit(Levels<4, false>{words, table});
    case 5:
      return visit(Levels<5, false>{words, table});
    case 6:
      return visit(Levels<6, false>{words, table});
    default:
      return visit(ByteLevels{words, table});
  }
}

/// A span's scales and offsets as floats, for each run of summed columns.
struct alignas(kCacheLine) SpanFactors {
  using Table = float[quant::kMaxGroups][kBandRows];

  Table scales;
  Table negated_offsets;

  void read(const quant::TileFormat& format, const std::byte* span) {
    const std::byte* offsets = span + kBandRows * format.scale_bytes();
    if (format.has_byte_scales()) return expand_bytes(format, span, scales);
    expand(format, span, 1, scales);
    if (format.zero_points) {
      for (int group = 0; group < format.groups(); ++group, offsets += kBandRows) {
        CHASKI_UNROLL for (int row = 0; row < kBandRows; row += kLanes) {
          store(&negated_offsets[group][row],
                -load_floats(&scales[group][row]) * to_floats(load_int8s(offsets + row)));
        }
      }
    } else if (format.has_offset) {
      expand(format, offsets, -1, negated_offsets);
    }
    if (format.group <= kBlockColumns) return;
    repeat(format.group / kBlockColumns, scales);
    if (format.has_offset) repeat(format.group / kBlockColumns, negated_offsets);
  }

  /// For sums of levels from which `more` than the format's zero was taken.
  void add_to_offsets(int more, int groups) {
    const Floats factor = splat(static_cast<float>(more));
    for (int group = 0; group < groups; ++group) {
      CHASKI_UNROLL for (int row = 0; row < kBandRows; row += kLanes) {
        float* offsets = &negated_offsets[group][row];
        store(offsets,
              multiply_add(load_floats(&scales[group][row]), factor, load_floats(offsets)));
      }
    }
  }

 private:
  CHASKI_INLINE static void expand_bytes(const quant::TileFormat& format, const std::byte* bytes,
                                         Table& out) {
    const bool is_fp8 = format.byte_scale == quant::TileFormat::ByteScale::Fp8;
    const float unit = format.unit;
    for (int group = 0; group < format.groups(); ++group, bytes += kBandRows) {
      CHASKI_UNROLL for (int row = 0; row < kBandRows; row += kLanes) {
        const Bits top = as<Bits>(load_int8s(bytes + row)) << 24;
        store(&out[group][row], unit * (is_fp8 ? from_fp8(top) : as<Floats>(top >> 1)));
      }
    }
  }

  CHASKI_INLINE static void expand(const quant::TileFormat& format, const std::byte* packed,
                                   float sign, Table& out) {
    const int groups = format.groups();
    const bool wide = format.wide;
    const auto coarse_at = [&](int index) __attribute__((always_inline)) {
      return (wide ? load<Floats>(packed + 4 * index) : load_halves(packed + 2 * index)) * sign;
    };
    if (!format.two_level) {
      for (int group = 0; group < groups; ++group) {
        CHASKI_UNROLL for (int row = 0; row < kBandRows; row += kLanes) {
          store(&out[group][row], coarse_at(group * kBandRows + row));
        }
      }
      return;
    }
    Floats coarse[kBandVectors];
    CHASKI_UNROLL for (int v = 0; v < kBandVectors; ++v) coarse[v] = coarse_at(v * kLanes);
    const std::byte* fine = packed + format.coarse_bytes() * kBandRows;
    for (int group = 0; group < groups; ++group, fine += kBandRows) {
      CHASKI_UNROLL for (int v = 0; v < kBandVectors; ++v) {
        store(&out[group][v * kLanes], coarse[v] * to_floats(load_int8s(fine + v * kLanes)));
      }
    }
  }

  static void repeat(int times, Table& table) {
    for (int block = kSpanColumns / kBlockColumns - 1; block > 0; --block) {
      CHASKI_UNROLL for (int row = 0; row < kBandRows; row += kLanes) {
        store(&table[block][row], load_floats(&table[block / times][row]));
      }
    }
  }
};

}  // namespace
}  // namespace chaski::backend::cpu

#include "train/compute/matmul.h"

#include "base/error.h"

namespace chaski::train {
namespace {

using backend::cpu::kBandRows;
using backend::cpu::kPanelColumns;
using backend::cpu::kPanelDepth;
using backend::cpu::kSpanColumns;
using backend::cpu::RoundedPanel;
using backend::cpu::RoundedRun;

// A matmul goes in slabs, whose panels and rounded rows stay in the last cache.
constexpr int kSlabRows = 2048;
constexpr int kSlabLevels = 6;  // of kPanelDepth each
constexpr int kSlabPanels = 80;
// A task multiplies some rows by some strips of panels. Its part of the result stays in the L2
// cache.
constexpr int kTaskRows = 96;
constexpr int kMaxTaskStrips = 4;
constexpr int kTasksPerThread = 16;

constexpr int kPanelFloats = kPanelDepth * kPanelColumns;
constexpr int kStagingStride = kSpanColumns + RowPool::kPadding;
constexpr int kStagingFloats = kPanelDepth * kStagingStride;

/// The end of a buffer is read past, by prefetches and by whole vectors.
template <typename T>
Rows room_for(Workspace& workspace, int count) {
  return workspace.matrix(1, (count + 1) * static_cast<int>(sizeof(T) / sizeof(float)));
}

/// The rows, the depth and the columns of a matmul that are worked on together.
struct Slab {
  quant::Range rows, depth, columns;

  int levels() const { return divide_up(depth.count, kPanelDepth); }
  int strips() const { return divide_up(columns.count, kPanelColumns); }
  quant::Range level(int index) const { return part(depth, index, kPanelDepth); }

  static quant::Range part(quant::Range whole, int index, int size) {
    return {whole.first + index * size, std::min(size, whole.count - index * size)};
  }
};

/// Cuts a count into even parts that are multiples of `unit`, and at most `most`.
void for_each_even_part(int count, int most, int unit, const auto& visit) {
  const int size = round_up(divide_up(count, divide_up(count, most)), unit);
  for (int index = 0; index * size < count; ++index) visit(Slab::part({0, count}, index, size));
}

/// A factor of floats, from that row and that column on. Its shape is not set.
Factor from(const Factor& factor, int row, int column) {
  const Rows& floats = factor.floats;
  if (factor.is_transposed) return transposed(Rows{floats[column] + row, floats.stride});
  return Rows{floats[row] + column, floats.stride};
}

backend::cpu::StridedMatmul strided(const Factor& a, const Rows& b, const Rows& c, Write write) {
  const std::size_t stride = a.floats.stride;
  return {a.floats.data,
          a.is_transposed ? 1 : stride,
          a.is_transposed ? stride : 1,
          b.data,
          b.stride,
          c.data,
          c.stride,
          c.rows,
          b.rows,
          c.columns,
          write == Write::Add};
}

class BlockedMatmul {
 public:
  BlockedMatmul(Workspace& workspace, const Factor& a, const Factor& b, const Rows& c, bool rounds)
      : workspace_(workspace),
        kernels_(workspace.kernels()),
        a_(a),
        b_(b),
        c_(c),
        rounds_(rounds),
        uses_b_in_place_(!rounds && b.bands.empty() && !b.is_transposed),
        scratch_(workspace.scratch(kStagingFloats + kPanelFloats)) {
    if (rounds) {
      runs_ = room_for<RoundedRun>(workspace, kSlabRows * kSlabLevels);
      panels_ = room_for<RoundedPanel>(workspace, kSlabPanels);
    } else if (!uses_b_in_place_) {
      panels_ = workspace.matrix(1, kSlabPanels * kPanelFloats);
    }
  }

  void run(Write write) {
    for_each_even_part(c_.rows, kSlabRows, 1, [&](quant::Range rows) {
      for_each_even_part(
          b_.rows(), kSlabLevels * kPanelDepth, kPanelDepth, [&](quant::Range depth) {
            Slab slab{rows, depth, {}};
            if (rounds_) round_rows(slab);
            const int most =
                kSlabPanels * kPanelColumns / slab.levels() / kSpanColumns * kSpanColumns;
            for_each_even_part(c_.columns, most, kSpanColumns, [&](quant::Range columns) {
              slab.columns = columns;
              if (!uses_b_in_place_) make_panels(slab);
              multiply(slab, write);
            });
          });
    });
  }

 private:
  RoundedRun* runs_of(const Slab& slab, int level) const {
    return reinterpret_cast<RoundedRun*>(runs_.data) + level * slab.rows.count;
  }
  RoundedPanel& rounded_panel(int index) const {
    return reinterpret_cast<RoundedPanel*>(panels_.data)[index];
  }
  Rows float_panel(int index, int depth, int columns) const {
    return {panels_.data + index * kPanelFloats, kPanelColumns, depth, columns};
  }

  /// Some rows and columns of a factor of floats. They are copied to `staging` if it is transposed.
  Rows block_of(const Factor& factor, quant::Range rows, quant::Range columns,
                float* staging) const {
    const Rows& floats = factor.floats;
    if (!factor.is_transposed)
      return {floats[rows.first] + columns.first, floats.stride, rows.count, columns.count};
    const std::size_t stride = columns.count + RowPool::kPadding;
    kernels_.panels.transpose(floats[columns.first] + rows.first, floats.stride, columns.count,
                              rows.count, staging, stride);
    return {staging, stride, rows.count, columns.count};
  }

  void read_span(const Factor::Band& band, int first_column, float* out) const {
    const quant::Encoding& encoding = band.segment->encoding;
    const auto* type = std::get_if<FloatType>(&encoding);
    const int columns = std::min(kSpanColumns, band.segment->stored_columns() - first_column);
    kernels_.training.read_span(
        {.tile = std::get_if<quant::TileFormat>(&encoding),
         .float_type = type != nullptr ? *type : FloatType::F32,
         .weights = band.bytes + first_column / kSpanColumns * band.span_stride(),
         .header_bytes = band.header_bytes,
         .columns = round_up(columns, backend::cpu::kBlockColumns)},
        out);
  }

  /// The same for the second factor. A span is [input][output], which is a panel of a transposed
  /// matrix as it stands.
  Rows block_of_b(quant::Range depth, quant::Range columns, float* staging) const {
    if (b_.bands.empty()) return block_of(b_, depth, columns, staging);
    float* span = staging + kStagingFloats;
    if (b_.is_transposed) {
      for (int first = 0; first < depth.count; first += kSpanColumns)
        read_span(b_.bands[columns.first / kBandRows], depth.first + first,
                  span + first * kBandRows);
      return {span, kBandRows, depth.count, columns.count};
    }
    for (int row = 0; row < depth.count; row += kBandRows) {
      read_span(b_.bands[(depth.first + row) / kBandRows], columns.first, span);
      kernels_.panels.transpose(span, kBandRows, columns.count, kBandRows,
                                staging + row * kStagingStride, kStagingStride);
    }
    return {staging, kStagingStride, depth.count, columns.count};
  }

  void round_rows(const Slab& slab) const {
    constexpr int kTogether = 32;
    workspace_.for_each(divide_up(slab.rows.count, kTogether), [&](int index, int thread) {
      const quant::Range rows = Slab::part(slab.rows, index, kTogether);
      // Rows that need no transposing are read from end to end, which the processor foresees.
      const int together = a_.is_transposed ? rows.count : 1;
      for (int first = rows.first; first < rows.end(); first += together) {
        for (int level = 0; level < slab.levels(); ++level) {
          const Rows block = block_of(a_, {first, together}, slab.level(level), scratch_[thread]);
          RoundedRun* runs = runs_of(slab, level) + (first - slab.rows.first);
          for (int row = 0; row < together; ++row)
            kernels_.panels.round_run(block[row], block.columns, runs[row]);
        }
      }
    });
  }

  /// Panels are stored as [level of depth][strip of columns].
  void make_panels(const Slab& slab) const {
    const int width = b_.is_transposed ? kPanelColumns : kSpanColumns, levels = slab.levels();
    workspace_.for_each(divide_up(slab.columns.count, width) * levels, [&](int index, int thread) {
      const int level = index % levels, first = index / levels * width;
      const Rows block = block_of_b(
          slab.level(level), Slab::part(slab.columns, first / width, width), scratch_[thread]);
      for (int column = 0; column < block.columns; column += kPanelColumns) {
        const int panel = level * slab.strips() + (first + column) / kPanelColumns;
        const int count = std::min(kPanelColumns, block.columns - column);
        if (rounds_) {
          kernels_.panels.round_panel(block.data + column, block.stride, block.rows, count,
                                      rounded_panel(panel));
          continue;
        }
        const Rows target = float_panel(panel, block.rows, count);
        for (int row = 0; row < block.rows; ++row)
          std::copy_n(block[row] + column, count, target[row]);
      }
    });
  }

  void multiply(const Slab& slab, Write write) const {
    const int row_parts = divide_up(slab.rows.count, kTaskRows), strips = slab.strips();
    const int together = std::clamp(
        row_parts * strips / (kTasksPerThread * workspace_.thread_count()), 1, kMaxTaskStrips);
    const int groups = divide_up(strips, together);
    workspace_.for_each(row_parts * groups, [&](int index, int /*thread*/) {
      const quant::Range rows = Slab::part(slab.rows, index / groups, kTaskRows);
      const quant::Range own = Slab::part({0, strips}, index % groups, together);
      for (int level = 0; level < slab.levels(); ++level) {
        for (int strip = own.first; strip < own.end(); ++strip)
          multiply_panel(slab, rows, level, strip, write);
      }
    });
  }

  void multiply_panel(const Slab& slab, quant::Range rows, int level, int strip,
                      Write write) const {
    const quant::Range depth = slab.level(level),
                       columns = Slab::part(slab.columns, strip, kPanelColumns);
    const Rows c{c_[rows.first] + columns.first, c_.stride, rows.count, columns.count};
    const int panel = level * slab.strips() + strip;
    if (depth.first > 0) write = Write::Add;
    if (rounds_) {
      return kernels_.panels.multiply_rounded(
          {runs_of(slab, level) + (rows.first - slab.rows.first), &rounded_panel(panel), c.data,
           c.stride, c.rows, depth.count, c.columns, write == Write::Add});
    }
    const Rows b = uses_b_in_place_ ? block_of(b_, depth, columns, nullptr)
                                    : float_panel(panel, depth.count, c.columns);
    kernels_.training.multiply_strided(strided(from(a_, rows.first, depth.first), b, c, write));
  }

  Workspace& workspace_;
  const backend::cpu::Kernels& kernels_;
  const Factor &a_, &b_;
  const Rows& c_;
  bool rounds_, uses_b_in_place_;
  Rows scratch_, runs_, panels_;
};

// A matmul with a side as short as an adapter's rank is bound by memory. These two read and write
// its large matrix along the rows.

/// For a small `b`.
void multiply_by_rows(Workspace& workspace, const Rows& a, const Factor& b, const Rows& c,
                      Write write) {
  constexpr int kTogether = 12;
  const backend::cpu::Kernels& kernels = workspace.kernels();
  Rows small = b.floats;
  if (b.is_transposed) {
    small = workspace.matrix(1, b.rows() * b.columns());
    small = {small.data, static_cast<std::size_t>(b.columns()), b.rows(), b.columns(), small.owner};
    workspace.for_each(1, [&](int, int) {
      kernels.panels.transpose(b.floats.data, b.floats.stride, b.columns(), b.rows(), small.data,
                               small.stride);
    });
  }
  workspace.for_each(divide_up(c.rows, kTogether), [&](int index, int /*thread*/) {
    const auto [first, count] = Slab::part({0, c.rows}, index, kTogether);
    kernels.training.multiply_strided(
        strided(Rows{a[first], a.stride}, small, {c[first], c.stride, count, c.columns}, write));
  });
}

/// For a `c` of few rows, with `a` transposed.
void multiply_by_depth(const Workspace& workspace, const Rows& a, const Rows& b, const Rows& c,
                       Write write) {
  constexpr int kTogether = 16;
  const int width = round_up(divide_up(c.columns, workspace.thread_count()), RowPool::kPadding);
  workspace.for_each(divide_up(c.columns, width), [&](int index, int /*thread*/) {
    const auto [column, columns] = Slab::part({0, c.columns}, index, width);
    for (int first = 0; first < b.rows; first += kTogether) {
      workspace.kernels().training.multiply_strided(
          strided(transposed(Rows{a[first], a.stride}),
                  {b[first] + column, b.stride, std::min(kTogether, b.rows - first)},
                  {c.data + column, c.stride, c.rows, columns}, first > 0 ? Write::Add : write));
    }
  });
}

}  // namespace

void matmul(Workspace& workspace, const Factor& a, const Factor& b, const Rows& c, Write write,
            Precision precision) {
  ensure(a.rows() == c.rows && a.columns() == b.rows() && b.columns() == c.columns && b.rows() > 0,
         "a matmul's shapes fit");
  if (c.rows == 0) return;
  const bool rounds = precision == Precision::MayRound && workspace.rounds();
  (rounds ? workspace.work().rounded : workspace.work().exact) +=
      static_cast<double>(c.rows) * c.columns * b.rows();
  constexpr int kThin = 64;
  if (!rounds && b.bands.empty()) {
    if (!a.is_transposed && std::min(b.rows(), b.columns()) <= kThin)
      return multiply_by_rows(workspace, a.floats, b, c, write);
    if (a.is_transposed && !b.is_transposed && c.rows <= kThin)
      return multiply_by_depth(workspace, a.floats, b.floats, c, write);
  }
  BlockedMatmul(workspace, a, b, c, rounds).run(write);
}

void small_matmul(const backend::cpu::Kernels& kernels, const Factor& a, const Rows& b,
                  const Rows& c, Write write) {
  constexpr int kDepth = 128;  // so that a part of `b` stays in the nearest cache
  for (int first = 0; first < b.rows; first += kDepth) {
    const int depth = std::min(kDepth, b.rows - first);
    for (int column = 0; column < c.columns; column += kPanelColumns) {
      kernels.training.multiply_strided(
          strided(from(a, 0, first), {b[first] + column, b.stride, depth},
                  {c.data + column, c.stride, c.rows, std::min(kPanelColumns, c.columns - column)},
                  first > 0 ? Write::Add : write));
    }
  }
}

}  // namespace chaski::train

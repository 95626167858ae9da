#include "backend/cpu/matmul/dispatcher.h"

#include <algorithm>
#include <array>
#include <limits>

namespace chaski::backend::cpu {
namespace {

using Type = InputFormat::Type;

// With more tokens or bands a task's sums would leave the L2 cache. With fewer tokens, unpacking
// the weights would weigh, and with fewer bands, fetching the inputs.
constexpr int kMaxTaskTokens = 256;
constexpr int kMinTaskTokens = 64;
constexpr int kMaxTaskBands = 4;
constexpr int kTasksPerThread = 8;
// Up to so many tokens, the inputs stay in the cache, and weights are best read as one stream.
constexpr int kMaxStreamingTokens = 24;
constexpr int kStreamingDistance = 16384;

constexpr std::size_t kSumBytes = sizeof(float) * kMaxTaskBands * kMaxTaskTokens * kBandRows;
constexpr std::size_t kLargestSpanBytes = sizeof(float) * kBandRows * kSpanColumns;
constexpr std::size_t kThreadBytes = kSumBytes + kMatmulScratchBytes + kLargestSpanBytes;
constexpr int kMaxInputFormats = 3;  // of Q, K and V

std::size_t input_bytes_for(int rows, int columns, Type type = Type::Float32) {
  return std::size_t{1} * rows * divide_up(columns, kSpanColumns) * span_bytes(type);
}

/// Levels around their middle make the smallest sums. Offsets can make up for the difference.
int summed_zero(const quant::TileFormat& format) {
  return format.has_offset && format.code_bits > 4 ? 1 << (format.code_bits - 1) : format.zero;
}

bool sums_fit_16_bits(const quant::TileFormat& format) {
  if (format.code_bits == 8 || format.zero == 128) return false;
  int farthest = 0;
  for (int code = 0; code < 1 << format.code_bits; ++code) {
    farthest = std::max(farthest, std::abs(format.level(code) - summed_zero(format)));
  }
  return farthest * 127 * summed_columns(format) / 2 <= std::numeric_limits<std::int16_t>::max();
}

void gather(const float* row, const std::vector<int>& order, float* out) {
  for (const int column : order) *out++ = column == quant::kPadding ? 0 : row[column];
  std::fill_n(out, -order.size() % kBlockColumns, 0.0F);
}

/// A few tokens read a span as fast as it comes. More are done with it long before the next.
std::span<const std::byte> wanted_soon(const SpanMatmul& matmul, const std::byte* following,
                                       std::size_t span_bytes) {
  if (matmul.tokens > kMaxDirectTokens) return {following, span_bytes};
  if (matmul.tile != nullptr) return {matmul.weights + kStreamingDistance, span_bytes};
  // One token reads floats so evenly that the processor's own prefetcher does better alone. More
  // may take several passes over a span.
  return {following, matmul.tokens == 1 ? 0 : span_bytes};
}

void start_sums(const std::vector<float>& bias, const PackedMatrix::Band& band, int tokens,
                float* sums) {
  std::fill_n(sums, tokens * kBandRows, 0.0F);
  for (int token = 0; !bias.empty() && token < tokens; ++token) {
    std::copy_n(&bias[band.first_row], band.rows, sums + token * kBandRows);
  }
}

void write_sums(const float* sums, const PackedMatrix::Band& band, int first_token, int tokens,
                MatmulDispatcher::Write write, FloatRows& out) {
  for (int token = 0; token < tokens; ++token, sums += kBandRows) {
    float* row = out.row(first_token + token) + band.first_row;
    if (write == MatmulDispatcher::Write::Add) {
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
    if (tile->fp8) return {};
    return {Type::Int8, summed_columns(*tile), summed_zero(*tile), sums_fit_16_bits(*tile)};
  }
  const bool native = kernels.multiplies_bfloat16 && encoding == quant::Encoding(FloatType::BF16);
  return {native ? Type::BFloat16 : Type::Float32};
}

MatmulDispatcher::MatmulDispatcher(const Kernels& kernels, ThreadPool& pool, FloatType dtype,
                                   int max_rows, int max_columns)
    : kernels_(kernels),
      pool_(pool),
      dtype_(dtype),
      input_bytes_(input_bytes_for(max_rows, quant::max_stored_columns(max_columns))),
      thread_pages_(pool.size() * kThreadBytes, Pages::Size::Huge),
      reordered_(pool.size(), quant::max_stored_columns(max_columns)) {}

std::size_t MatmulDispatcher::bytes_for(int threads, int max_rows, int max_columns,
                                        std::optional<Type> type) {
  return threads * kThreadBytes + (type
                                       ? input_bytes_for(max_rows, max_columns, *type)
                                       : kMaxInputFormats * input_bytes_for(max_rows, max_columns));
}

void MatmulDispatcher::multiply(const Input& input, const PackedMatrix& weights, Write write,
                                FloatRows& out) {
  for_each_band(input, {&weights}, [&](int band, const Task& task, const float* sums) {
    write_sums(sums, weights.bands()[band], task.first_token, task.tokens, write, out);
  });
}

void MatmulDispatcher::multiply_activated(const Input& input, const PackedMatrix* gate,
                                          const PackedMatrix& up, ops::Activation activation,
                                          FloatRows& out) {
  const auto finish = [&](int band, const Task& task, float* sums) {
    const int count = task.tokens * kBandRows;
    kernels_.activate(activation, sums, gate != nullptr ? sums + count : nullptr, count, sums);
    write_sums(sums, up.bands()[band], task.first_token, task.tokens, Write::Replace, out);
  };
  gate != nullptr ? for_each_band(input, {gate, &up}, finish) : for_each_band(input, {&up}, finish);
}

void MatmulDispatcher::prepare(const Input& input, Matrices matrices) {
  prepared_.clear();
  uses_.clear();
  for (const PackedMatrix* matrix : matrices) {
    for (const quant::WeightRows::Shape& segment : matrix->segments()) {
      const InputFormat format = input_format_for(segment.encoding, kernels_, dtype_);
      const auto found = std::ranges::find_if(prepared_, [&](const Prepared& prepared) {
        return prepared.format == format && prepared.order == segment.order.get();
      });
      uses_.push_back({&segment, static_cast<int>(found - prepared_.begin())});
      if (found != prepared_.end()) continue;
      if (prepared_.size() == input_pages_.size())
        input_pages_.emplace_back(input_bytes_, Pages::Size::Huge);
      prepared_.push_back({format, segment.order.get(), input_pages_[prepared_.size()].data(),
                           std::size_t{1} * input.count * span_bytes(format.type)});
    }
  }
  pool_.for_each(input.count, [&](int token, int thread) {
    const float* row = input.rows.row(input.first + token);
    for (const auto& [format, order, spans, span_stride] : prepared_) {
      if (order != nullptr) gather(row, *order, reordered_.row(thread));
      kernels_.prepare_input(format, order != nullptr ? reordered_.row(thread) : row,
                             order != nullptr ? std::ssize(*order) : input.rows.columns(),
                             spans + token * span_bytes(format.type), span_stride);
    }
  });
}

template <typename Finish>
void MatmulDispatcher::for_each_band(const Input& input, Matrices matrices, const Finish& finish) {
  const int tokens = input.count;
  if (tokens == 0) return;
  prepare(input, matrices);
  const int bands = std::ssize((*matrices.begin())->bands());
  const int wanted = pool_.size() == 1 ? 1 : kTasksPerThread * pool_.size();
  const int cuts = std::max(divide_up(tokens, kMaxTaskTokens),
                            std::min(divide_up(wanted, bands), tokens / kMinTaskTokens));
  const int most = tokens <= kMaxStreamingTokens ? 1 : kMaxTaskBands / std::ssize(matrices);
  const int together = std::clamp(bands * cuts / wanted, 1, most);
  const int groups = divide_up(bands, together);

  pool_.for_each(groups * cuts, [&](int index, int thread) {
    const auto boundary = [&](std::int64_t cut) { return static_cast<int>(tokens * cut / cuts); };
    const int band = index % groups * together;
    const int token = boundary(index / groups);
    const Task task{band, std::min(together, bands - band), token,
                    boundary(index / groups + 1) - token};
    float* sums = run_task(matrices, task, thread);
    for (int i = 0; i < task.bands; ++i) {
      finish(band + i, task, sums + i * matrices.size() * task.tokens * kBandRows);
    }
  });
}

float* MatmulDispatcher::run_task(Matrices matrices, const Task& task, int thread) const {
  struct Cursor {
    SpanMatmul next;
    std::size_t weight_stride, input_stride;
    int columns;
    const PackedMatrix::Band* band;
  };
  std::byte* own = thread_pages_.data() + thread * kThreadBytes;
  std::byte* packed_span = own + kSumBytes + kMatmulScratchBytes;
  std::array<Cursor, kMaxTaskBands> cursors;
  int count = 0;
  for (int index = task.first_band; index < task.first_band + task.bands; ++index) {
    for (const PackedMatrix* matrix : matrices) {
      const PackedMatrix::Band& band = matrix->bands()[index];
      const quant::Encoding& encoding = band.segment->encoding;
      const Prepared& input =
          prepared_[std::ranges::find(uses_, band.segment, &Use::segment)->input];
      const auto* type = std::get_if<FloatType>(&encoding);
      float* sums = reinterpret_cast<float*>(own) + count * task.tokens * kBandRows;
      start_sums(matrix->bias(), band, task.tokens, sums);
      cursors[count++] = {{.tile = std::get_if<quant::TileFormat>(&encoding),
                           .float_type = type != nullptr ? *type : FloatType::F32,
                           .weights = band.bytes != nullptr ? band.bytes : packed_span,
                           .input_format = input.format,
                           .inputs = input.spans + task.first_token * span_bytes(input.format.type),
                           .tokens = task.tokens,
                           .sums = sums,
                           .scratch = own + kSumBytes},
                          band.bytes != nullptr ? band_bytes(encoding, kSpanColumns) : 0,
                          input.span_stride,
                          round_up(band.segment->stored_columns(), kBlockColumns),
                          &band};
    }
  }

  const int spans =
      divide_up(std::ranges::max(std::span(cursors).first(count), {}, &Cursor::columns).columns,
                kSpanColumns);
  const bool streams = task.tokens <= kMaxStreamingTokens;
  for (int turn = 0; turn < spans * count; ++turn) {
    const int span = streams ? turn % spans : turn / count;
    auto& [next, weight_stride, input_stride, columns, band] =
        cursors[streams ? turn / spans : turn % count];
    SpanMatmul matmul = next;
    next.weights += weight_stride;
    next.inputs += input_stride;
    matmul.columns = std::min(kSpanColumns, columns - span * kSpanColumns);
    const std::byte* following = streams ? next.weights : cursors[(turn + 1) % count].next.weights;
    matmul.ahead = wanted_soon(matmul, following, weight_stride);
    if (matmul.columns <= 0) continue;
    if (band->bytes == nullptr) band->pack_span(span, packed_span);
    kernels_.multiply(matmul);
  }
  return reinterpret_cast<float*>(own);
}

}  // namespace chaski::backend::cpu

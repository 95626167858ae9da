#include "backend/cpu/matmul/band_runner.h"

#include <algorithm>
#include <array>
#include <limits>

namespace chaski::backend::cpu {
namespace {

/// How far ahead a few tokens fetch their weights.
struct Lookahead {
  int bytes;         ///< within a matrix
  int spans;         ///< where the stream jumps between matrices
  int float_bytes;   ///< for one token of plain floats; 0 leaves it to the processor
  int near_tokens;   ///< up to so many fetch into the nearest cache, and not the second
  bool opens_pages;  ///< those tokens also call `open_pages`
};

bool is_amd() {
#if defined(__x86_64__)
  return __builtin_cpu_is("amd");
#else
  return false;
#endif
}

Lookahead best_lookahead() {
#if defined(__x86_64__)
  return is_amd() ? Lookahead{8192, 1, 2048, BandRunner::kMaxStreamingTokens, false}
                  : Lookahead{4096, 1, 0, 4, true};
#else
  return {16384, 2, 0, 0, false};
#endif
}

/// Fetches the first lines of each page that starts in `bytes`. Intel's own prefetcher stops at the
/// end of a page, and this starts it on the next ones early, so more lines are in flight.
[[gnu::always_inline]] inline void open_pages(std::span<const std::byte> bytes) {
  constexpr std::size_t kPageBytes = 4096, kLineBytes = 64, kLines = 8;
  const std::size_t first = -reinterpret_cast<std::uintptr_t>(bytes.data()) % kPageBytes;
  for (std::size_t page = first; page < bytes.size(); page += kPageBytes) {
    for (std::size_t line = 0; line < kLines; ++line)
      __builtin_prefetch(bytes.data() + page + line * kLineBytes, 0, 2);
  }
}

constexpr std::size_t kSumBytes =
    sizeof(float) * BandRunner::kMaxBands * BandRunner::kMaxTokens * kBandRows;
constexpr std::size_t kLargestSpanBytes = sizeof(float) * kBandRows * kSpanColumns;
constexpr std::size_t kThreadBytes = kSumBytes + kMatmulScratchBytes + kLargestSpanBytes;

/// A job's place in its band.
struct Cursor {
  SpanMatmul next;
  std::size_t weight_stride, input_stride;
  int columns;
  const PackedMatrix::Band* band;
  const std::byte* then;  ///< the band that is read after it, or null for the next in memory

  /// The weights that are read so many spans after `span`, as one stream.
  const std::byte* ahead(int span, int spans) const {
    const int beyond = span + spans - divide_up(columns, kSpanColumns);
    if (then != nullptr && beyond >= 0) return then + beyond * weight_stride;
    return next.weights + spans * weight_stride;
  }
};

/// Levels around their middle make the smallest sums. Offsets can make up for the difference.
int summed_zero(const quant::TileFormat& format) {
  return format.has_offset && format.code_bits > 4 ? 1 << (format.code_bits - 1) : format.zero;
}

/// The lowest and the highest level that a format has.
std::pair<int, int> level_range(const quant::TileFormat& format) {
  const int codes = 1 << format.code_bits;
  if (!format.table) return {0, codes - 1};
  const auto [lowest, highest] = std::ranges::minmax(std::span(*format.table).first(codes));
  return {lowest, highest};
}

bool sums_fit_16_bits(const quant::TileFormat& format) {
  if (format.code_bits == 8 || format.zero == 128) return false;
  const auto [lowest, highest] = level_range(format);
  const int zero = summed_zero(format), farthest = std::max(zero - lowest, highest - zero);
  return farthest * 127 * summed_columns(format) / 2 <= std::numeric_limits<std::int16_t>::max();
}

/// Where half a group's sum always fits in 16 bits, a whole one nearly always does. Weights whose
/// inputs have a scale for each block need both groups of a pair in one block, and no offsets.
bool takes_two_levels(const quant::WeightRows::Shape& segment, const InputFormat& format) {
  if (!format.narrow || segment.stored_columns() % kSpanColumns != 0) return false;
  const auto& tile = std::get<quant::TileFormat>(segment.encoding);
  if (!tile.two_level || tile.zero_points || tile.group > kBlockColumns) return false;
  return tile.code_bits <= kMaxBitsForOneScale || (tile.group < kBlockColumns && !tile.has_offset);
}

void gather(const float* row, const std::vector<int>& order, float* out) {
  for (const int column : order) *out++ = column == quant::kPadding ? 0 : row[column];
  std::fill_n(out, -order.size() % kBlockColumns, 0.0F);
}

/// A few tokens read a span as fast as it comes. More are done with it long before the next.
std::span<const std::byte> wanted_soon(const Cursor& cursor, int span, const std::byte* following) {
  const SpanMatmul& matmul = cursor.next;
  const std::size_t bytes = cursor.weight_stride;
  if (matmul.tokens > kMaxDirectTokens) return {following, bytes};
  const Lookahead lookahead = best_lookahead();
  if (matmul.tile != nullptr && cursor.then != nullptr)
    return {cursor.ahead(span, lookahead.spans), bytes};
  if (matmul.tile != nullptr) return {matmul.weights + lookahead.bytes, bytes};
  // Several tokens may take several passes over a span of floats.
  if (matmul.tokens > 1) return {following, bytes};
  if (matmul.header_bytes > 0) return {matmul.weights + lookahead.bytes, bytes};
  return {matmul.weights + lookahead.float_bytes, lookahead.float_bytes > 0 ? bytes : 0};
}

void start_sums(const std::vector<float>& bias, const PackedMatrix::Band& band, int tokens,
                float* sums) {
  if (bias.empty() || band.rows < kBandRows) std::fill_n(sums, tokens * kBandRows, 0.0F);
  for (int token = 0; !bias.empty() && token < tokens; ++token) {
    std::copy_n(&bias[band.first_row], band.rows, sums + token * kBandRows);
  }
  // The next band's bias is wanted soon, and no stream of weights brings it.
  for (int row = 0; !bias.empty() && row < kBandRows; row += 16)
    __builtin_prefetch(
        &bias[std::min<std::size_t>(band.first_row + kBandRows + row, bias.size() - 1)]);
}

}  // namespace

InputFormat input_format_for(const quant::Encoding& encoding, const Kernels& kernels,
                             FloatType dtype) {
  if (dtype == FloatType::F32) return {};
  if (const auto* tile = std::get_if<quant::TileFormat>(&encoding)) {
    if (tile->fp8) return {};
    return {InputFormat::Type::Int8, summed_columns(*tile), summed_zero(*tile),
            sums_fit_16_bits(*tile)};
  }
  const bool native = kernels.multiplies_bfloat16 && encoding == quant::Encoding(FloatType::BF16);
  return {native ? InputFormat::Type::BFloat16 : InputFormat::Type::Float32};
}

BandRunner::Split BandRunner::split_for(int threads, int bands, int matrices, int tokens,
                                        int min_cuts) {
  // With fewer tokens in a task, unpacking the weights would weigh.
  constexpr int kMinTaskTokens = 64;
  constexpr int kTasksPerThread = 8;
  const int wanted = threads == 1 ? 1 : kTasksPerThread * threads;
  const int cuts = std::max(min_cuts, std::min(divide_up(wanted, bands), tokens / kMinTaskTokens));
  return {cuts, std::clamp(bands * cuts / wanted, 1, kMaxBands / matrices)};
}

BandRunner::BandRunner(const Kernels& kernels, int threads, FloatType dtype, int max_columns)
    : kernels_(kernels),
      dtype_(dtype),
      thread_pages_(bytes_for(threads), Pages::Size::Huge),
      reordered_(threads, quant::max_stored_columns(max_columns)) {}

std::size_t BandRunner::bytes_for(int threads) {
  return threads * kThreadBytes;
}

PreparedInput BandRunner::input_for(const quant::WeightRows::Shape& segment, std::byte* spans,
                                    int tokens, Written written) const {
  InputFormat format = input_format_for(segment.encoding, kernels_, dtype_);
  if (kernels_.multiplies_two_levels && written == Written::ByRows &&
      takes_two_levels(segment, format)) {
    format.type = InputFormat::Type::TwoLevel;
    const auto& tile = std::get<quant::TileFormat>(segment.encoding);
    format.top = level_range(tile).second - format.zero;
    format.has_one_scale = tile.code_bits <= kMaxBitsForOneScale;
  }
  return {format, segment.order.get(), spans, std::size_t{1} * tokens * span_bytes(format.type)};
}

void BandRunner::prepare(const float* row, int columns, const PreparedInput& input, int token,
                         int thread) {
  if (input.order != nullptr) {
    gather(row, *input.order, reordered_.row(thread));
    row = reordered_.row(thread);
    columns = std::ssize(*input.order);
  }
  kernels_.prepare_input(input.format, row, 0, columns, input.token(token), input.span_stride);
}

float* BandRunner::run(std::span<const Job> jobs, int first_token, int tokens, int thread,
                       const std::byte* next) const {
  std::byte* own = thread_pages_.data() + thread * kThreadBytes;
  std::byte* packed_span = own + kSumBytes + kMatmulScratchBytes;
  const int count = std::ssize(jobs);
  const Lookahead lookahead = best_lookahead();
  std::array<Cursor, kMaxBands> cursors;
  int spans = 0;
  for (int index = 0; index < count; ++index) {
    const PackedMatrix::Band& band = jobs[index].weights();
    const PreparedInput& input = *jobs[index].input;
    const quant::Encoding& encoding = band.segment->encoding;
    const auto* type = std::get_if<FloatType>(&encoding);
    float* sums = reinterpret_cast<float*>(own) + index * tokens * kBandRows;
    start_sums(jobs[index].matrix->bias(), band, tokens, sums);
    cursors[index] = {
        {.tile = std::get_if<quant::TileFormat>(&encoding),
         .float_type = type != nullptr ? *type : FloatType::F32,
         .weights = band.bytes != nullptr ? band.bytes : packed_span,
         .header_bytes = band.header_bytes,
         .fetches_near =
             tokens <= lookahead.near_tokens && (type == nullptr || tokens <= kMaxDirectTokens),
         .has_spare_pipes = is_amd(),
         .input_format = input.format,
         .inputs = input.token(first_token),
         .tokens = tokens,
         .sums = sums,
         .scratch = own + kSumBytes},
        band.bytes != nullptr ? band.span_stride() : 0,
        input.span_stride,
        round_up(band.segment->stored_columns(), kBlockColumns),
        &band,
        next != nullptr && index + 1 < count ? jobs[index + 1].weights().bytes : next};
    spans = std::max(spans, divide_up(cursors[index].columns, kSpanColumns));
  }

  const bool streams = tokens <= kMaxStreamingTokens;
  const auto run_span = [&](int job, int span) {
    Cursor& cursor = cursors[job];
    SpanMatmul& matmul = cursor.next;
    matmul.columns = std::min(kSpanColumns, cursor.columns - span * kSpanColumns);
    if (matmul.columns <= 0) return;
    const int next_job = job + 1 < count ? job + 1 : 0;
    const bool goes_on =
        streams || count == 1 || (next_job == 0 && span + 1 == spans && next != nullptr);
    matmul.ahead =
        wanted_soon(cursor, span, goes_on ? cursor.ahead(span, 1) : cursors[next_job].next.weights);
    if (lookahead.opens_pages && tokens <= lookahead.near_tokens)
      open_pages({cursor.ahead(span, 2), cursor.weight_stride});
    if (cursor.band->bytes == nullptr) cursor.band->pack_span(span, packed_span);
    kernels_.multiply(matmul);
    matmul.weights += cursor.weight_stride;
    matmul.inputs += cursor.input_stride;
  };
  // Without streams, the bands take turns at each span.
  for (int outer = 0; outer < (streams ? count : spans); ++outer) {
    for (int inner = 0; inner < (streams ? spans : count); ++inner)
      streams ? run_span(outer, inner) : run_span(inner, outer);
  }
  return reinterpret_cast<float*>(own);
}

}  // namespace chaski::backend::cpu

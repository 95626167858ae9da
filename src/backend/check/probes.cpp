#include "backend/check/probes.h"

#include <fmt/format.h>

#include "backend/check/small_workload.h"

namespace chaski::backend {
namespace {

// Several times what rounding to bfloat16, or to FP8, can do. A wrong kernel does far more.
constexpr float kTolerance = 0.06F, kFp8Tolerance = 0.3F;

constexpr std::array kTokenCounts = {1, 8, 16, 32, 48};
/// More than a card's own matmuls take, and enough keys for attention to split.
constexpr int kManyTokens = 260;

const quant::WeightRows::Shape& shape_of(const ops::LinearWeights& linear) {
  return linear.segments[0]->shape();
}

float tolerance_for(const ops::LinearWeights& linear) {
  const auto* tile = std::get_if<quant::TileFormat>(&shape_of(linear).encoding);
  return tile != nullptr && tile->fp8 ? kFp8Tolerance : kTolerance;
}

class Prober {
 public:
  Prober(Trial& trial, const Probes::Report& report) : trial_(trial), report_(report) {}

  void probe_rows() {
    constexpr int kTokens = 3, kHead = 64;
    const auto& norm = trial_.load(ops::NormWeights{random_floats(kSmallColumns, 1)});
    const auto& of_head = trial_.load(ops::NormWeights{random_floats(kHead, 2)});
    Step step = step_of(kTokens);
    step.outputs = {{.row = 2}};
    trial_.begin(step);
    const View hidden = inputs(kSmallColumns, Precision::Residual);
    const View out = trial_.rows(kSmallColumns), part = trial_.rows(kHead);
    trial_->norm(hidden, norm, out);
    show("a norm", out, kSmallColumns);
    trial_->norm_heads({kSmallColumns / kHead - 2, 1, kHead}, of_head, of_head, out);
    trial_->copy_columns(out, 0, part);
    show("norms of heads", part, kHead);
    trial_->gate_by_columns(out, kHead, part);
    show("an output gate", part, kHead);
    trial_->add(out, 2, hidden);
    show("a residual sum", hidden, kSmallColumns);
    trial_->keep_output_rows(hidden);
    show("moved rows", hidden, kSmallColumns);
    trial_.end();
  }

  void probe_matmuls(const ops::LinearWeights& gate_weights, const ops::LinearWeights& up_weights) {
    Matrix &gate = trial_.load(gate_weights), &up = trial_.load(up_weights);
    trial_.device().pair_up(gate, up);
    const std::string& format = shape_of(up_weights).format;
    const float tolerance = tolerance_for(up_weights);
    View in = trial_.rows(kSmallColumns), out = trial_.rows(kSmallRows);
    View sums = trial_.rows(kSmallRows, {}, Precision::Residual);
    View embedded = trial_.rows(kSmallColumns, {}, Precision::Residual);
    const auto multiply = [&](int tokens) {
      const Step step = step_of(tokens);
      trial_.begin(step);
      in.rows = out.rows = sums.rows = embedded.rows = tokens;
      // A card embeds without looking at an order, since no table has one.
      if (tokens == 1 && !shape_of(up_weights).order) {
        trial_->embed(up, {0, kSmallRows}, embedded);
        show("an embedding in " + format, embedded, kSmallColumns, tolerance);
      }
      fill(in, kSmallColumns);
      fill(sums, kSmallRows, 0.125F);
      trial_->add_linear(in, up, sums);
      show("a matmul in " + format, sums, kSmallRows, tolerance);
      trial_->activated_linear(in, &gate, up, ops::Activation::Silu, out);
      show("a gated matmul in " + format, out, kSmallRows, tolerance);
      // With so many tokens, each activation has a kernel of its own.
      if (tokens == kManyTokens) {
        trial_->activated_linear(in, &gate, up, ops::Activation::TanhGelu, out);
        show("a matmul gated by GELU in " + format, out, kSmallRows, tolerance);
      }
      trial_.end();
    };
    for (const int tokens : kTokenCounts) multiply(tokens);
    multiply(kManyTokens);
  }

  void probe_adapter() {
    constexpr int kRank = 3;
    const ops::LowRank adapter{kRank, kSmallColumns, kSmallRows,
                               random_floats(kRank * kSmallColumns, 1, 0.125F),
                               random_floats(kRank * kSmallRows, 2)};
    trial_.device().upload_adapter(0, {&adapter, 1});
    Step step = step_of(9);
    step.chunks[0].adapter = 0;
    trial_.begin(step);
    const View out = inputs(kSmallRows);
    trial_->add_low_rank(inputs(kSmallColumns), 0, out);
    show("an adapter", out, kSmallRows);
    trial_.end();
  }

  void probe_experts(const ExpertLayer& layer) {
    const ops::Routing& routing = layer.routing;
    const auto& router =
        trial_.load({linear_of(random_floats(routing.experts * kSmallExpertInputs, 1, 0.0625F),
                               kSmallExpertInputs, FloatType::F32)},
                    routing);
    Experts& experts = trial_.load(layer.experts);
    const ops::ExpertWeights& first = layer.experts[0];
    View in = trial_.rows(kSmallExpertInputs), out = trial_.rows(kSmallExpertInputs);
    View routes = trial_.rows(route_columns(routing), {}, Precision::Residual);
    for (const int tokens : kTokenCounts) {
      const Step step = step_of(tokens);
      trial_.begin(step);
      in.rows = out.rows = routes.rows = tokens;
      fill(in, kSmallExpertInputs, 4);
      trial_->route(in, router, routes);
      trial_->mix_experts(in, router, routes, experts, layer.gating, false, out);
      show("experts in " + shape_of(first.up).format, out, kSmallExpertInputs,
           std::max(
               {tolerance_for(first.gate), tolerance_for(first.up), tolerance_for(first.down)}));
      trial_.end();
    }
  }

  void probe_attention(std::span<const AttentionParams> layers) {
    // The last step finds a recent block only in its copy.
    constexpr int kCopied = kManyTokens / Probes::kLimits.block_size - 1,
                  kSpare = Probes::kCacheBlocks - 1;
    std::vector steps = {step_of(kManyTokens), step_of(1, kManyTokens),
                         step_of(1, kManyTokens + 1)};
    steps.back().copies = {{kCopied, kSpare}};
    steps.back().blocks[kCopied] = kSpare;
    for (int store = 0; const AttentionParams& layer : layers) {
      const ops::Heads& heads = layer.heads;
      ops::Positions rope{std::vector<float>(heads.size / 2)};
      for (float next = 1; float& frequency : rope.frequencies) frequency = next *= 0.8F;
      const PositionTables& positions = trial_.load(rope);
      View qkv = trial_.rows(heads.qkv_width()), out = trial_.rows(heads.query_width());
      for (const Step& step : steps) {
        trial_.begin(step);
        qkv.rows = out.rows = step.rows();
        fill(qkv, heads.qkv_width(), 2);
        trial_->attend(layer, positions, {{0, store}}, qkv, out);
        show(fmt::format("attention with heads of {}", heads.size), out, heads.query_width());
        trial_.end();
      }
      ++store;
    }
  }

  void probe_delta_net(const ops::DeltaNetShape& shape) {
    DeltaNet& net = trial_.load(shape, {random_floats(shape.convolved_width() * shape.taps, 1),
                                        {-0.02F, -0.3F},
                                        {0, 1},
                                        {random_floats(shape.value_size, 2)}});
    for (const Step& step : steps_with_state()) {
      trial_.begin(step);
      const View out = trial_.rows(shape.value_width());
      trial_->delta_net(net, inputs(shape.input_width()), out);
      show("a delta net", out, shape.value_width());
      trial_.end();
    }
  }

  void probe_history() {
    History& history = trial_.load(ops::HistoryShape{kSmallRows, 1});
    for (const Step& step : steps_with_state()) {
      trial_.begin(step);
      const View out = trial_.rows(kSmallRows);
      trial_->delay(history, inputs(kSmallRows), out);
      show("a draft head's history", out, kSmallRows);
      trial_.end();
    }
  }

  /// The logits are the bias of a head of zeros, so that every device has the same ones.
  void probe_sampler(int vocabulary) {
    std::vector<float> logits(vocabulary);
    for (int token = 0; token < vocabulary; ++token)
      logits[token] = static_cast<float>(4 * random_fraction(1, token));
    const Matrix& head =
        trial_.load(linear_of(std::vector<float>(vocabulary), 1, FloatType::BF16, logits));
    Step step = step_of(2);
    step.outputs = {
        {.row = 0, .top_logprobs = 0},
        {.row = 1, .top_logprobs = 0, .temperature = 1, .top_k = 20, .top_p = 0.9F, .draw = 0.4}};
    trial_.begin(step);
    Sampler& sampler = trial_.device().sampler();
    sampler.sample(trial_.rows(1, {0, 0}), head, {});
    trial_.end();
    std::vector<float> values;
    for (const auto& [score, failed, vector] : sampler.take_result())
      values.insert(values.end(), {failed ? -1 : static_cast<float>(score.token), score.logprob});
    report_({"sampling", 1, std::move(values), 1e-3F});
  }

 private:
  /// A prompt that leaves a snapshot, a step that verifies a draft from there, and its replay.
  static std::vector<Step> steps_with_state() {
    std::vector steps = {step_of(20), step_of(2, 18), step_of(1, 20)};
    steps[0].chunks[0].state = {.slot = 0, .snapshots = 1};
    steps[0].snapshots = {{18, 1}};
    steps[1].chunks[0].state = {.slot = 0, .source = 1, .drafted = 1};
    steps[2].chunks[0].state = {.slot = 0, .source = 0, .replayed = 1};
    return steps;
  }

  void fill(View view, std::size_t columns, float scale = 1) {
    trial_.write(random_floats(view.rows * columns, ++key_, scale), view);
  }

  View inputs(int columns, Precision precision = Precision::Operand) {
    const View view = trial_.rows(columns, {}, precision);
    fill(view, columns);
    return view;
  }

  void show(const std::string& operation, View view, std::size_t columns,
            float tolerance = kTolerance) {
    report_({fmt::format("{} at {} token{}", operation, view.rows, view.rows == 1 ? "" : "s"),
             columns, trial_.read(view, columns), tolerance});
  }

  Trial& trial_;
  const Probes::Report& report_;
  std::uint64_t key_ = 100;
};

}  // namespace

Probes::Probes(const Workload& model, bool takes_adapters)
    : workload_(small_workload(model)), takes_adapters_(takes_adapters) {}

void Probes::run(Trial& trial, const Report& report) const {
  Prober prober(trial, report);
  prober.probe_rows();
  for (std::size_t index = 0; index < workload_.matrices.size(); index += 2)
    prober.probe_matmuls(workload_.matrices[index], workload_.matrices[index + 1]);
  if (takes_adapters_) prober.probe_adapter();
  for (const ExpertLayer& layer : workload_.expert_layers) prober.probe_experts(layer);
  prober.probe_attention(workload_.attention);
  for (const ops::DeltaNetShape& shape : workload_.state.delta_nets) prober.probe_delta_net(shape);
  if (workload_.has_draft_head) prober.probe_history();
  prober.probe_sampler(workload_.vocabulary);
}

}  // namespace chaski::backend

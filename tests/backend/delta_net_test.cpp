#include "backend/cpu/state/delta_net.h"

#include <cmath>
#include <numeric>
#include <vector>

#include "base/random.h"
#include "support/kernel_paths.h"

namespace chaski::backend::cpu {
namespace {

constexpr int kSequenceTokens = 45;
constexpr ops::DeltaNetShape kOddNet{2, 6, 21, 37, 4};

std::vector<float> spread(int count, std::uint64_t key, double middle = 0) {
  std::vector<float> values(count);
  for (int i = 0; i < count; ++i)
    values[i] = static_cast<float>(middle + 2 * random_fraction(key, i) - 1);
  return values;
}

double plain_sigmoid(double x) {
  return 1 / (1 + std::exp(-x));
}

class DeltaNets : public testing::OnEachPath {
 protected:
  DeltaNets() {
    for (int token = 0; token < kSequenceTokens; ++token)
      inputs_.push_back(spread(kOddNet.input_width(), 10 + token));
  }

  /// Some channels of a token after the convolution, with length `length` unless that is 0.
  std::vector<double> convolved(int token, int first, int count, double length = 0) const {
    std::vector<double> values(count);
    for (int i = 0; i < count; ++i) {
      for (int age = 0; age < kOddNet.taps && age <= token; ++age)
        values[i] += inputs_[token - age][first + i] *
                     weights_.convolution[(first + i + 1) * kOddNet.taps - 1 - age];
      values[i] *= plain_sigmoid(values[i]);
    }
    const double own =
        std::sqrt(std::inner_product(values.begin(), values.end(), values.begin(), 1e-6));
    for (double& value : values) value *= length == 0 ? 1 : length / own;
    return values;
  }

  /// One head's outputs by the paper's formula, as [token][value].
  std::vector<std::vector<double>> plain_head(const ops::DeltaNetShape& net, int head) const {
    std::vector state(net.value_size, std::vector<double>(net.key_size));
    std::vector<std::vector<double>> outputs;
    for (int token = 0; token < kSequenceTokens; ++token) {
      const int first = net.key_head_of(head) * net.key_size;
      const auto q = convolved(token, first, net.key_size, 1 / std::sqrt(net.key_size));
      const auto k = convolved(token, net.key_width() + first, net.key_size, 1);
      const auto v = convolved(token, 2 * net.key_width() + head * net.value_size, net.value_size);
      const float* gates = &inputs_[token][net.convolved_width()];
      const double beta = plain_sigmoid(gates[net.value_width() + head]);
      const double step =
          gates[net.value_width() + net.value_heads + head] + weights_.step_biases[head];
      const double alpha = std::exp(weights_.decay_rates[head] * std::log1p(std::exp(step)));
      std::vector<double>& out = outputs.emplace_back();
      for (std::vector<double>& column : state) {
        const double change =
            beta *
            (v[out.size()] - alpha * std::inner_product(k.begin(), k.end(), column.begin(), 0.0));
        for (int i = 0; i < net.key_size; ++i) column[i] = alpha * column[i] + k[i] * change;
        out.push_back(std::inner_product(q.begin(), q.end(), column.begin(), 0.0));
      }
      const double rms = std::sqrt(
          std::inner_product(out.begin(), out.end(), out.begin(), 0.0) / net.value_size + 1e-6);
      for (int i = 0; i < net.value_size; ++i) {
        const double gate = gates[head * net.value_size + i];
        out[i] *= weights_.norm.scale[i] / rms * gate * plain_sigmoid(gate);
      }
    }
    return outputs;
  }

  struct Piece {
    int position, rows;
    Step::StateUse state;
    int wrong_rows = 0;  ///< at its end, which are not the sequence's own
  };

  /// Runs one step, and returns the rows of its last piece.
  std::vector<std::vector<float>> run(CpuDeltaNet& net, const std::vector<Piece>& pieces,
                                      std::vector<Step::Snapshot> snapshots = {}) {
    Step step{.snapshots = std::move(snapshots)};
    FloatRows in(2 * kSequenceTokens, kOddNet.input_width()),
        out(2 * kSequenceTokens, kOddNet.value_width());
    for (const auto& [position, rows, state, wrong_rows] : pieces) {
      step.chunks.push_back(
          {.first_row = step.rows(), .rows = rows, .position = position, .state = state});
      for (int row = 0; row < rows; ++row, step.tokens.push_back(0))
        std::ranges::copy(inputs_[row < rows - wrong_rows ? position + row : 0],
                          in.row(step.rows()));
    }
    ChunkOrder chunks;
    chunks.begin(step);
    FloatRows scratch(pool_.size(), CpuDeltaNet::scratch_floats({{kOddNet}}));
    net.run({kernels(), pool_, chunks, scratch, in, out});
    std::vector<std::vector<float>> rows;
    for (int row = step.chunks.back().first_row; row < step.rows(); ++row)
      rows.emplace_back(out.row(row), out.row(row) + out.columns());
    return rows;
  }

  CpuDeltaNet net_of(const ops::DeltaNetShape& shape) const {
    return {shape, weights_, 1e-6F, {.states = 4, .draft_tokens = 3}};
  }

 private:
  ops::DeltaNetWeights weights_{spread(kOddNet.convolved_width() * kOddNet.taps, 1),
                                {-0.02F, -0.1F, -0.3F, -1, -3, -0.01F},
                                spread(kOddNet.value_heads, 2),
                                {spread(kOddNet.value_size, 3, 1.5)}};
  std::vector<std::vector<float>> inputs_;
  ThreadPool pool_{2};
};
CHASKI_ON_EACH_PATH(DeltaNets);

TEST_P(DeltaNets, MatchThePlainDefinitionInBothOrdersOfHeads) {
  for (const bool cycles : {false, true}) {
    ops::DeltaNetShape shape = kOddNet;
    shape.cycles_key_heads = cycles;
    CpuDeltaNet net = net_of(shape);
    const auto rows = run(net, {{0, kSequenceTokens, {0}}});
    for (int head = 0; head < shape.value_heads; ++head) {
      const auto expected = plain_head(shape, head);
      for (int token = 0; token < kSequenceTokens; ++token) {
        for (int i = 0; i < shape.value_size; ++i)
          ASSERT_NEAR(rows[token][head * shape.value_size + i], expected[token][i], 1e-4);
      }
    }
  }
}

TEST_P(DeltaNets, GiveTheSameRowsFromSnapshotsAndAfterDrafts) {
  CpuDeltaNet net = net_of(kOddNet);
  const auto whole = run(net, {{0, kSequenceTokens, {0}}});
  const auto rows = [&](int first, int count) {
    return std::vector(whole.begin() + first, whole.begin() + first + count);
  };

  // The second chunk starts from a snapshot that the first takes in the same step.
  EXPECT_EQ(run(net, {{0, 30, {.slot = 0, .snapshots = 1}}, {20, 2, {1, 2}}}, {{20, 2}}),
            rows(20, 2));
  // Of three drafted tokens, two are right. The next chunk takes a snapshot between them.
  EXPECT_EQ(run(net, {{22, 4, {.slot = 1, .source = 1, .drafted = 3}, 1}})[2], whole[24]);
  EXPECT_EQ(run(net, {{25, 1, {.slot = 1, .source = 1, .replayed = 2, .snapshots = 1}}}, {{24, 3}}),
            rows(25, 1));
  EXPECT_EQ(run(net, {{26, 19, {1, 1}}}), rows(26, 19));
  EXPECT_EQ(run(net, {{24, 21, {2, 3}}}), rows(24, 21));
}

using IndexKeys = testing::OnEachPath;
CHASKI_ON_EACH_PATH(IndexKeys);

TEST_P(IndexKeys, ScoreTheSumOfTheirPositiveProducts) {
  constexpr int kSize = 21, kHeads = 5;
  const std::vector queries = spread(kHeads * kSize + kRunSlots, 1);
  std::vector key = spread(kSize, 2);
  double expected = 0;
  for (int head = 0; head < kHeads; ++head)
    expected +=
        std::max(0.0, std::inner_product(key.begin(), key.end(), &queries[head * kSize], 0.0));
  key.resize(padded_head_size(kSize));
  for (const FloatType type : {FloatType::F32, FloatType::F16}) {
    std::vector<float> stored(key.size());
    kernels().round_floats(key.data(), std::ssize(key), type,
                           reinterpret_cast<std::byte*>(stored.data()));
    const std::vector keys = {reinterpret_cast<const std::byte*>(stored.data())};
    float score = 0;
    kernels().score_index_keys({queries.data(), kHeads, kSize, keys, type, &score});
    EXPECT_NEAR(score, expected, type == FloatType::F32 ? 1e-5 : 5e-3);
  }
}

}  // namespace
}  // namespace chaski::backend::cpu

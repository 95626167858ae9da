#include "both_devices.h"

namespace chaski::testing {
namespace {

using States = OnEachTarget;
CHASKI_ON_EVERY_DEVICE(States);

struct Piece {
  int position, rows;
  Step::StateUse state;
};

Step step_with(const std::vector<Piece>& pieces, std::vector<Step::Snapshot> snapshots = {}) {
  Step step = step_of(400);
  step.tokens.clear();
  step.chunks.clear();
  step.snapshots = std::move(snapshots);
  for (const auto& [position, rows, state] : pieces) {
    step.chunks.push_back(
        {.first_row = step.rows(), .rows = rows, .position = position, .state = state});
    step.tokens.resize(step.rows() + rows);
  }
  return step;
}

std::vector<Step> growing_steps() {
  return {step_with({{0, 1, {0}}}), step_with({{1, 7, {0, 0}}}), step_with({{8, 33, {0, 0}}}),
          step_with({{41, 300, {0, 0}}}), step_with({{341, 1, {0, 0}}})};
}

std::vector<Step> steps_with_snapshots_and_drafts() {
  return {
      // The second chunk starts from a snapshot that the first takes, and the third starts anew.
      step_with({{0, 30, {.slot = 0, .snapshots = 1}}, {20, 2, {1, 2}}, {0, 2, {3}}}, {{20, 2}}),
      // Of three drafted tokens, two are right. The next chunk takes a snapshot between them.
      step_with({{22, 4, {.slot = 1, .source = 1, .drafted = 3}}, {2, 1, {3, 3}}}),
      step_with({{25, 1, {.slot = 1, .source = 1, .replayed = 2, .snapshots = 1}}}, {{24, 3}}),
      step_with({{26, 19, {1, 1}}, {24, 21, {2, 3}}, {30, 1, {0, 0}}}),
      // Two sequences fork from one slot, which the second then overwrites.
      step_with({{45, 1, {3, 1}}, {45, 1, {1, 1}}}), step_with({{46, 1, {3, 3}}, {46, 1, {1, 1}}})};
}

TEST_P(States, DeltaNetsAgreeAtEachNumberOfTokensAndThroughSnapshotsAndDrafts) {
  for (const ops::DeltaNetShape& shape : {ops::DeltaNetShape{1, 1, 128, 128, 4},
                                          {2, 4, 21, 37, 3, ops::Activation::Sigmoid, true},
                                          {2, 4, 8, 5, 4}}) {
    backend::Workload workload = workload_with();
    workload.state.delta_nets = {shape};
    Floats rates = {-0.02F, -0.3F, -1, -3};
    rates.resize(shape.value_heads);
    const ops::DeltaNetWeights weights{random_floats(shape.convolved_width() * shape.taps, 1),
                                       rates,
                                       random_floats(shape.value_heads, 2),
                                       {random_floats(shape.value_size, 3)}};
    for (const std::vector<Step>& steps : {growing_steps(), steps_with_snapshots_and_drafts()}) {
      expect_alike(workload, 1.5, [&](Device& device) {
        auto& net = device.load(shape, weights);
        for (int key = 0; const Step& step : steps) {
          device.begin(step);
          const View out = device.rows(shape.value_width());
          device->delta_net(net,
                            device.rows(shape.input_width(),
                                        random_floats(step.rows() * shape.input_width(), ++key, 2)),
                            out);
          device.keep(out, shape.value_width());
          device.end();
        }
      });
    }
  }
}

TEST_P(States, AHistoryGivesEachRowTheOneBeforeIt) {
  constexpr int kColumns = 300;
  for (const std::vector<Step>& steps : {growing_steps(), steps_with_snapshots_and_drafts()}) {
    expect_alike(workload_with(), 0, [&](Device& device) {
      auto& history = device.load(ops::HistoryShape{kColumns, 1});
      View in = device.rows(kColumns), out = device.rows(kColumns);
      int key = 0;
      const auto run = [&](const Step& step, bool is_draft) {
        device.begin(step);
        in.rows = out.rows = step.rows();
        device.write(random_floats(step.rows() * kColumns, ++key), in);
        is_draft ? device->recall(history, out) : device->delay(history, in, out);
        if (is_draft) device->remember(history, in);
        device.keep(out, kColumns);
        device.end();
      };
      for (const Step& step : steps) run(step, false);
      const Step::Chunk& last = steps.back().chunks.back();
      for (const int later : {1, 2})
        run(step_with({{last.position + later, 1, {last.state.slot, last.state.slot}}}), true);
    });
  }
}

}  // namespace
}  // namespace chaski::testing

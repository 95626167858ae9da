#pragma once

#include "base/random.h"
#include "base/stopwatch.h"
#include "engine/executor/runner.h"
#include "model/cache_layout.h"

namespace chaski::engine {

/// A sequence in blocks and a state of its own.
struct TimedSequence {
  using Step = backend::Step;

  int number;
  int blocks;
  int position = 0, last_drafted = 0;

  /// Returns the seconds that it took.
  double run(int known, int drafted, const model::ModelSpec& spec, Runner& runner) {
    const int rows = known + drafted;
    Step step{.chunks = {{.rows = rows,
                          .position = position,
                          .state = {number, position == 0 ? Step::kNoState : number, last_drafted,
                                    drafted}}},
              .cache_groups = cache_layout_of(spec).groups()};
    step.blocks =
        quant::Range{number * blocks * step.cache_groups, blocks * step.cache_groups}.members();
    for (int row = 0; row < rows; ++row)
      step.tokens.push_back(
          static_cast<TokenId>(random_bits(number, position++) % spec.vocabulary));
    for (int row = known - 1; row < rows; ++row) step.outputs.push_back({row});
    last_drafted = drafted;
    const Stopwatch watch;
    runner.start(step);
    runner.take_result();
    return watch.seconds();
  }
};

}  // namespace chaski::engine

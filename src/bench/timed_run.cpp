#include "bench/timed_run.h"

#include <algorithm>
#include <map>
#include <utility>

#include "base/error.h"
#include "base/progress.h"
#include "base/stopwatch.h"
#include "model/footprint.h"
#include "model/model.h"

namespace chaski::bench {
namespace {

/// Work on tokens, apart from reading the weights.
struct Work {
  double tokens = 0;
  double outputs = 0;
  double pairs = 0;  ///< of a token and one that it attends to
  double cached_tokens_read = 0;
  double states = 0;  ///< that are read and written

  void add_to(Phase& phase, const model::Footprint& cost) const {
    phase.bytes += cached_tokens_read * cost.kv_bytes_per_token + states * cost.state_step_bytes;
    phase.operations += tokens * (cost.token_operations + cost.recurrent_operations) +
                        outputs * cost.output_operations + pairs * cost.attention_operations;
  }
};

void time_round(Engine& engine, const std::vector<Request>& requests, Progress& progress,
                TimedRun& run) {
  const model::Model& model = engine.model();
  const model::Footprint cost = footprint_of(model.spec, model.weights, model.cache_type);
  const Stopwatch clock;
  std::map<RequestId, std::size_t> first_reply;
  for (const Request& request : requests) {
    first_reply[engine.submit(request)] = run.replies.size();
    run.replies.resize(run.replies.size() + request.sampling.n,
                       {.prompt_tokens = static_cast<int>(request.prompt.size())});
  }

  while (engine.busy()) {
    const double start = clock.seconds();
    const EngineStats before = engine.stats();
    const std::vector<Event> events = engine.step();
    const double now = clock.seconds();
    Work decoded;
    for (const auto& [request, choice, added] : events) {
      if (added.finish_reason == FinishReason::Error) fail("a request failed: {}", added.error);
      TimedReply& reply = run.replies[first_reply[request] + choice];
      reply.text += added.text;
      if (added.queue_seconds > 0) reply.scheduled = start;
      if (added.token_ids.empty()) continue;
      reply.token_ids.insert(reply.token_ids.end(), added.token_ids.begin(), added.token_ids.end());
      const double context = reply.prompt_tokens + reply.tokens;
      const double visible = visible_positions(model.spec, context);
      const int count = static_cast<int>(added.token_ids.size());
      if (std::exchange(reply.tokens, reply.tokens + count) == 0) {
        reply.first_token = now;
        run.prefill.tokens += context;
        Work{context, 1, attended_pairs(model.spec, context), visible, 1}.add_to(run.prefill, cost);
      } else {
        decoded = {decoded.tokens + count, decoded.outputs + count, decoded.pairs + count * visible,
                   decoded.cached_tokens_read + visible, decoded.states + 1};
      }
      reply.last_token = now;
      progress.add(count);
    }
    const EngineStats after = engine.stats();
    const auto rejected = [](const EngineStats& stats) {
      return stats.draft_tokens - stats.accepted_draft_tokens;
    };
    const bool only_decoded =
        decoded.tokens + (rejected(after) - rejected(before)) >= after.last_step_tokens;
    Phase& phase = only_decoded ? run.decode : run.prefill;
    phase.seconds += now - start;
    const auto experts = static_cast<double>(after.experts_read - before.experts_read);
    phase.steps += 1;
    phase.experts += experts;
    phase.bytes += engine.info().held_dense_share * cost.streamed_bytes +
                   engine.info().held_experts_share * cost.bytes_of_experts(experts);
    decoded.add_to(phase, cost);
    if (only_decoded) phase.tokens += decoded.tokens;
  }
  run.seconds += clock.seconds();
}

}  // namespace

TimedRun time_requests(Engine& engine, const std::vector<Request>& requests, int rounds) {
  std::uint64_t tokens = 0;
  for (const Request& request : requests) {
    tokens += std::uint64_t{1} * request.sampling.n * request.sampling.max_tokens.value_or(0);
  }
  Progress progress("generating", tokens * rounds, Progress::Unit::Items);
  TimedRun run{.rounds = rounds, .sparse_layers = engine.model().spec.sparse_layers()};
  for (int round = 0; round < rounds; ++round) time_round(engine, requests, progress, run);
  return run;
}

}  // namespace chaski::bench

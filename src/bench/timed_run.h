#pragma once

#include <string>
#include <vector>

#include "chaski/engine.h"

namespace chaski::bench {

/// Times are seconds from the start of the run.
struct TimedReply {
  int prompt_tokens = 0;
  int tokens = 0;
  double scheduled = 0;
  double first_token = 0;
  double last_token = 0;
  std::string text;
  std::vector<TokenId> token_ids;
};

/// The steps of one kind, and the least work that they had to do.
struct Phase {
  double seconds = 0;
  double tokens = 0;
  double bytes = 0;
  double operations = 0;
  double steps = 0;
  double experts = 0;  ///< that the steps read, in all layers
};

struct TimedRun {
  int rounds = 0;
  int sparse_layers = 0;  ///< that have experts
  double seconds = 0;
  std::vector<TimedReply> replies;  ///< by round, request and choice
  Phase prefill;                    ///< steps with any prompt token; it counts only those tokens
  Phase decode;                     ///< the other steps
};

/// Submits all the requests at once and runs them to their end, `rounds` times.
TimedRun time_requests(Engine& engine, const std::vector<Request>& requests, int rounds);

}  // namespace chaski::bench

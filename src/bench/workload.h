#pragma once

#include <string>
#include <vector>

#include "bench/options.h"
#include "chaski/engine.h"
#include "chat/template.h"

namespace chaski::bench {

struct Workload {
  std::vector<Request> requests;
  std::vector<std::string> prompts;     ///< as text, where they came as text
  std::vector<std::string> systems;     ///< the system turns of a data set
  std::vector<std::string> references;  ///< the replies of a data set
};

/// What a workload has to suit.
struct Audience {
  int vocabulary;
  int context;
  std::shared_ptr<const tokenizer::Tokenizer> tokenizer;  ///< null if there is none
  chat::ChatTemplate chat;                                ///< set for --template
};

Audience audience_of(const model::Model& model, int context, const BenchOptions& options);

/// `seed` decides random prompts, and which of a data set are taken.
Workload make_workload(const BenchOptions& options, const Audience& audience, std::uint64_t seed);

}  // namespace chaski::bench

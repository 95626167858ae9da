#pragma once

#include <memory>

#include "bench/options.h"
#include "chaski/engine.h"

namespace chaski::bench {

/// What takes the requests of a load test.
class Target {
 public:
  struct News {
    int request;
    int tokens;  ///< of its reply so far
    bool has_ended;
  };

  virtual ~Target() = default;

  virtual std::string description() const = 0;
  /// Empty if it cannot be known.
  virtual std::string hardware() const { return ""; }
  virtual void send(int number, const Request& request) = 0;
  /// Comes back once there is news, or after that many seconds unless it is busy. A request that
  /// fails is an Error.
  virtual std::vector<News> wait(double seconds) = 0;
};

std::unique_ptr<Target> engine_target(Engine& engine);

/// Any server of OpenAI's /v1/completions.
std::unique_ptr<Target> url_target(const ScenarioOptions& options);

}  // namespace chaski::bench

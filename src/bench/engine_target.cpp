#include <map>
#include <thread>

#include "base/error.h"
#include "base/system/processor_name.h"
#include "bench/target.h"
#include "model/model.h"

namespace chaski::bench {
namespace {

class EngineTarget final : public Target {
 public:
  explicit EngineTarget(Engine& engine) : engine_(engine) {}

  std::string description() const override {
    return fmt::format("{} on {}", engine_.model().options.model, engine_.info().device);
  }

  std::string hardware() const override {
    return fmt::format("{}; host processor: {}", engine_.info().device, processor_name());
  }

  void send(int number, const Request& request) override {
    open_[engine_.submit(request)] = {number};
  }

  std::vector<News> wait(double seconds) override {
    if (!engine_.busy()) std::this_thread::sleep_for(std::chrono::duration<double>(seconds));
    std::vector<News> all;
    for (const auto& [request, choice, added] : engine_.step()) {
      if (added.finish_reason == FinishReason::Error) fail("a request failed: {}", added.error);
      News& news = open_.at(request);
      news.tokens += static_cast<int>(added.token_ids.size());
      news.has_ended = added.finish_reason.has_value();
      all.push_back(news);
      if (news.has_ended) open_.erase(request);
    }
    return all;
  }

 private:
  Engine& engine_;
  std::map<RequestId, News> open_;
};

}  // namespace

std::unique_ptr<Target> engine_target(Engine& engine) {
  return std::make_unique<EngineTarget>(engine);
}

}  // namespace chaski::bench

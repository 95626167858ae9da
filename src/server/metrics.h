#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/stopwatch.h"
#include "chaski/engine.h"
#include "engine/prepared_request.h"

namespace chaski::server {

/// When things happened to a request, in seconds since it arrived.
struct RequestRecord {
  struct Reply {
    double scheduled = 0, first_token = 0, last_token = 0;
    int tokens = 0;
  };

  RequestRecord(const engine::PreparedRequest& request, Stopwatch arrival);

  Stopwatch since_arrival;
  double submitted;
  int prompt_tokens;
  std::optional<int> max_tokens;
  std::vector<Reply> replies;
  int unfinished;
};

class Histogram {
 public:
  explicit Histogram(std::span<const double> bounds)
      : bounds_(bounds), counts_(bounds.size() + 1) {}

  void add(double value);
  std::string text(std::string_view name, std::string_view labels) const;

 private:
  std::span<const double> bounds_;
  std::vector<std::uint64_t> counts_;
  double sum_ = 0;
};

/// What the server has done, under vLLM's names.
class Metrics {
 public:
  explicit Metrics(EngineInfo info);

  void count_step(const EngineStats& after);
  void count_event(const Event& event, RequestRecord& record);

  /// A model's name, and the metrics of its replicas.
  using OfModel = std::pair<std::string, std::vector<Metrics>>;
  /// In Prometheus's text format. Several replicas are told apart by the label `engine`.
  static std::string text(std::span<const OfModel> models);

  EngineStats engine;

 private:
  enum class HistogramName;
  struct Family;

  void add(HistogramName histogram_name, double value);
  /// The lines of each metric, in one order for every replica.
  std::vector<Family> families(const std::string& labels) const;

  EngineInfo info_;
  std::uint64_t prompt_tokens_ = 0;
  std::uint64_t generation_tokens_ = 0;
  std::array<std::uint64_t, 4> finished_{};  ///< by FinishReason
  std::vector<Histogram> histograms_;
};

}  // namespace chaski::server

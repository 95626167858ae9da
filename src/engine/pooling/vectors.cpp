#include "engine/pooling/vectors.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <utility>

#include "base/error.h"
#include "ops/sigmoid.h"

namespace chaski::engine {
namespace {

double dot(const Vector& a, const Vector& b) {
  double sum = 0;
  for (std::size_t i = 0; i < a.size(); ++i) sum += static_cast<double>(a[i]) * b[i];
  return sum;
}

double length_of(const Vector& vector) {
  constexpr double kShortest = 1e-12;
  return std::max(std::sqrt(dot(vector, vector)), kShortest);
}

}  // namespace

void finish_vector(const model::PoolingSpec& head, const PoolingParams& params, Vector& vector) {
  if (params.dimensions) vector.resize(*params.dimensions);
  if (!params.use_activation.value_or(head.uses_activation)) return;
  const double length = length_of(vector);
  for (float& value : vector)
    value =
        head.task == model::Task::Score ? ops::sigmoid(value) : static_cast<float>(value / length);
}

std::vector<float> scores_from(std::span<const Vector> results, std::size_t documents) {
  // A reranker has only a result for each document, and an embedding model the queries' first.
  const std::span queries = results.first(results.size() - documents);
  std::vector<float> scores;
  for (const Vector& document : results.last(documents)) {
    if (queries.empty()) {
      scores.push_back(document[0]);
      continue;
    }
    const Vector& query = queries[scores.size() % queries.size()];
    scores.push_back(
        static_cast<float>(dot(query, document) / length_of(query) / length_of(document)));
  }
  return scores;
}

void run_pooling(Engine& engine, std::vector<Request> requests,
                 const std::function<void(Vector)>& take, const std::function<void(int)>& on_step) {
  // The scheduler looks through all that wait at each step.
  constexpr std::ptrdiff_t kMaxWaiting = 2048;
  for (const Request& request : requests) engine.check(request);
  for (auto next = requests.begin(); next != requests.end();) {
    const auto before = static_cast<int>(next - requests.begin());
    const auto first = std::exchange(next, next + std::min(kMaxWaiting, requests.end() - next));
    const auto count = [&](int ended) {
      if (on_step) on_step(before + ended);
    };
    for (std::vector<Completion>& replies :
         engine.generate({std::make_move_iterator(first), std::make_move_iterator(next)}, count)) {
      if (!replies[0].error.empty()) fail("{}", replies[0].error);
      take(std::move(replies[0].vector));
    }
  }
}

std::vector<Vector> pool_all(Engine& engine, std::vector<Request> requests,
                             const std::function<void(int)>& on_step) {
  std::vector<Vector> vectors;
  run_pooling(
      engine, std::move(requests), [&](Vector vector) { vectors.push_back(std::move(vector)); },
      on_step);
  return vectors;
}

}  // namespace chaski::engine

#include "chaski/engine.h"

#include "base/log.h"
#include "base/progress.h"
#include "bindings.h"
#include "engine/pooling/vectors.h"
#include "eval/scorer.h"
#include "model/lora/adapter.h"
#include "model/model.h"

namespace chaski::python {
namespace {

constexpr double kSecondsBetweenChecks = 0.05;

/// While it lives, other Python threads run, and Ctrl-C ends this one's long jobs.
class LongJob {
 private:
  void check() {
    if (since_check_.seconds() < kSecondsBetweenChecks) return;
    since_check_ = {};
    const nb::gil_scoped_acquire gil;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  }

  Stopwatch since_check_;
  nb::gil_scoped_release released_;
  OnProgress on_progress_{[this] { check(); }};
};

/// `work` takes the engine's `on_step`.
auto with_progress(std::size_t replies, bool shows_progress, const auto& work) {
  const LongJob job;
  const QuietThread quiet(!shows_progress);
  Progress progress("prompts", replies, Progress::Unit::Items);
  return work([&](int ended) { progress.set(ended); });
}

void load(Engine* engine, const EngineOptions& options) {
  const LongJob job;
  new (engine) Engine(options);
}

auto generate(Engine& engine, const std::vector<Request>& requests, bool shows_progress) {
  std::size_t replies = 0;
  for (const Request& request : requests) replies += request.sampling.n;
  return with_progress(replies, shows_progress,
                       [&](const auto& on_step) { return engine.generate(requests, on_step); });
}

auto pool(Engine& engine, const std::vector<Request>& requests, bool shows_progress) {
  return with_progress(requests.size(), shows_progress, [&](const auto& on_step) {
    return engine::pool_all(engine, requests, on_step);
  });
}

auto score(eval::Scorer& scorer, const std::vector<std::vector<TokenId>>& texts,
           bool shows_progress) {
  return with_progress(texts.size(), shows_progress,
                       [&](const auto& on_step) { return scorer.score(texts, on_step); });
}

}  // namespace

void bind_engine(nb::module_& module) {
  nb::class_<Engine>(module, "Engine")
      .def("__init__", &load)
      .def("model", &Engine::model, nb::rv_policy::copy)
      .def("require_embedding",
           [](const Engine& engine) { engine.model().require(model::Task::Embed); })
      .def("max_model_len", [](const Engine& engine) { return engine.info().max_model_len; })
      .def("default_sampling", &Engine::default_sampling, nb::rv_policy::copy)
      .def("open_adapter", &Engine::open_adapter, WithoutGil())
      .def("check", &Engine::check, WithoutGil())
      .def("submit", &Engine::submit)
      .def("cancel", &Engine::cancel)
      .def("reset_prefix_cache", &Engine::reset_prefix_cache)
      .def("busy", &Engine::busy)
      .def("step", &Engine::step, WithoutGil())
      .def("generate", &generate)
      .def("pool", &pool);
  nb::class_<eval::Scorer>(module, "Scorer")
      .def(nb::init<Engine&>(), nb::keep_alive<1, 2>())
      .def("score", &score);
}

}  // namespace chaski::python

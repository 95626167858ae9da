#include "server/retrieval/engines.h"

#include <algorithm>

#include <boost/algorithm/string/replace.hpp>

#include "backend/devices.h"
#include "base/error.h"
#include "base/log.h"
#include "base/system/host_limits.h"

namespace chaski::server::retrieval {
namespace {

// A decoder's KV cache is sized for its longest text, and the first model gets what is left.
constexpr int kDefaultLength = 8192;

/// Names the model's flag in the errors of `work`.
auto as_part_of(const RetrievalModel& named, const auto& work) {
  try {
    return work();
  } catch (const Error& error) {
    fail("{} {}: {}", named.flag, named.model,
         boost::replace_all_copy(std::string(error.what()), "--max-model-len", "--max-embed-len"));
  }
}

model::Model open(const RetrievalModel& named, const EngineOptions& first) {
  model::Model model =
      model::open_model({.model = named.model,
                         .offline = first.offline,
                         .load_format = first.load_format == "dummy" ? "dummy" : "auto",
                         .dtype = first.dtype,
                         .task = named.task});
  model.require_tokenizer();
  return model;
}

EngineOptions options_for(const model::Model& model, const ServerOptions& options,
                          const EngineOptions& first) {
  EngineOptions own{model.options, "cpu", first.isa, first.threads};
  own.max_model_len = options.max_embed_len
                          ? std::min(*options.max_embed_len, model.spec.longest_context())
                          : std::min(kDefaultLength, model.spec.default_context());
  own.gpu_memory_utilization = first.gpu_memory_utilization;
  own.enable_prefix_caching = first.enable_prefix_caching;
  own.mmap = first.mmap;
  own.mlock = first.mlock;
  return own;
}

}  // namespace

std::list<Replicas> load_engines(const ServerOptions& options, const EngineOptions& first,
                                 engine::Neighbours& neighbours,
                                 const std::function<void()>& on_failure) {
  std::list<Replicas> engines;
  if (options.retrieval_models.empty()) return engines;
  backend::check_device_options(first);
  std::vector<model::Model> models;
  models.reserve(options.retrieval_models.size());
  for (const RetrievalModel& named : options.retrieval_models)
    models.push_back(as_part_of(named, [&] { return open(named, first); }));

  neighbours.available = available_memory();
  neighbours.threads = std::make_shared<SharedPool>(first.threads.value_or(usable_cores()));
  for (const RetrievalModel& named : options.retrieval_models) {
    const model::Model& model = models[engines.size()];
    log_note("loading {}", named.name);
    // The first model's plan has the requests of all.
    const engine::Neighbours own{
        {}, neighbours.planned_bytes, neighbours.available, neighbours.threads};
    as_part_of(named, [&] {
      engines.emplace_back(model, options_for(model, options, first), own,
                           options.max_queued_requests, on_failure);
    });
    neighbours.planned_bytes += engines.back().first().info().planned_bytes;
  }
  return engines;
}

}  // namespace chaski::server::retrieval

#include "server/serve.h"

#include <algorithm>
#include <condition_variable>
#include <csignal>
#include <ctime>
#include <set>

#include <fmt/ranges.h>
#include <malloc.h>

#include "base/error.h"
#include "base/log.h"
#include "base/system/module.h"
#include "base/units.h"
#include "chat/default_variables.h"
#include "engine/executor/rank_pool.h"
#include "grammar/compiler.h"
#include "model/model.h"
#include "reply/syntax.h"
#include "server/grpc/grpc_server.h"
#include "server/retrieval/engines.h"
#include "server/router.h"
#include "server/stack_reserve.h"
#include "server/triton/model_set.h"

namespace chaski::server {
namespace {

void check_parser(std::string_view flag, std::string_view name, std::vector<std::string_view> names,
                  const auto& syntaxes) {
  for (const auto& syntax : syntaxes)
    names.insert(names.end(), syntax.names.begin(), syntax.names.end());
  if (std::ranges::count(names, name) == 0)
    fail("{} should be one of {}, not {}", flag, fmt::join(names, ", "), name);
}

void check(const ServerOptions& options) {
  constexpr int kHighestPort = 65535;
  constexpr int kDay = 86400;
  check_flag("--port", options.port, 0, kHighestPort);
  check_flag("--grpc-port", options.grpc_port, 0, kHighestPort);
  check_flag("--max-cpu-loras", options.max_cpu_loras, 1, 1 << 16);
  check_flag("--max-logprobs", options.max_logprobs, 0, 1 << 20);
  check_flag("--max-queued-requests", options.max_queued_requests, 1, 1 << 20);
  check_flag("--request-memory", options.request_memory, 16, 1 << 24);
  check_flag("--stall-timeout", options.stall_timeout, 1, kDay);
  check_flag("--timeout-keep-alive", options.timeout_keep_alive, 1, kDay);
  check_flag("--shutdown-timeout", options.shutdown_timeout, 0, kDay);
  check_parser("--tool-call-parser", options.tool_call_parser, {"auto"}, reply::call_syntaxes());
  check_parser("--reasoning-parser", options.reasoning_parser, {"auto", "none"},
               reply::reasoning_syntaxes());
  check_flag("--max-embed-len", options.max_embed_len, 2, model::kMaxSize);
  if (options.max_embed_len && options.retrieval_models.empty())
    fail("--max-embed-len is for --embedding-model and --reranker-model; use --max-model-len");
  std::set names(options.served_model_name.begin(), options.served_model_name.end());
  for (const RetrievalModel& model : options.retrieval_models) {
    if (!names.insert(model.name).second)
      fail("two models are named {}; give one as {} NAME=MODEL", model.name, model.flag);
  }
  if (options.grpc_port && !options.grpc) fail("give --grpc-port or --no-grpc, not both");
  if (options.host.empty()) fail("--host is empty; give an address, such as 127.0.0.1");
}

void prepare_process() {
  // A log whose reader has gone must not end the server.
  std::signal(SIGPIPE, SIG_IGN);
  // With one heap, the memory that one thread frees serves the others, as the budget assumes.
  constexpr int kMinMappedBytes = 4 << 20;
  mallopt(M_ARENA_MAX, 1);
  mallopt(M_MMAP_THRESHOLD, kMinMappedBytes);
  mallopt(M_TRIM_THRESHOLD, 8 * kMinMappedBytes);
}

engine::RequestMemory wanted_memory(const ServerOptions& options, std::uint64_t adapter_bytes) {
  if (!options.request_memory)
    return {engine::RequestMemory::kMinDefault, engine::RequestMemory::kMaxDefault + adapter_bytes};
  const std::uint64_t bytes = static_cast<std::uint64_t>(*options.request_memory) << 20;
  return {bytes, bytes};
}

/// Ends the process if it is still there some time after the requests' deadline, because a step or
/// a worker's job cannot be interrupted.
std::jthread exit_after(std::chrono::seconds deadline, const engine::RankPool* ranks) {
  return std::jthread([deadline, ranks](const std::stop_token& stop) {
    constexpr std::chrono::seconds kGrace(10);
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any().wait_for(lock, stop, deadline + kGrace, [] { return false; });
    if (stop.stop_requested()) return;
    log_warning("leaving without the work that is still under way");
    std::_Exit(ranks != nullptr && !ranks->loss().empty() ? 1 : 0);
  });
}

/// Null if it is not wanted, or was not asked for and cannot start.
std::unique_ptr<GrpcServer> start_grpc(const ServerOptions& options, const HttpServer& http,
                                       triton::Service& service, std::uint64_t buffer_bytes) {
  if (!options.grpc) return nullptr;
  try {
    const int port = options.grpc_port.value_or(options.port == 0 ? 0 : kDefaultGrpcPort);
    if (port == http.port()) fail("port {} is HTTP's; change --grpc-port", port);
    const auto start = reinterpret_cast<StartGrpc>(find_in_module("grpc", "chaski_start_grpc"));
    return std::unique_ptr<GrpcServer>(start(service, http.host(), port, buffer_bytes));
  } catch (const Error& error) {
    if (options.grpc_port) throw;
    log_warning("serving without gRPC: {}", error.what());
    return nullptr;
  }
}

/// A rank cannot be replaced, so the server ends, and whatever started it can start it again.
std::jthread drain_on_loss(const engine::RankPool& ranks, HttpServer& http) {
  return std::jthread([&](const std::stop_token& stop) {
    constexpr std::chrono::milliseconds kPause(100);
    while (!stop.stop_requested() && ranks.loss().empty()) std::this_thread::sleep_for(kPause);
    http.drain();
  });
}

}  // namespace

void serve(ServerOptions options, const EngineOptions& engine_options) {
  if (options.served_model_name.empty()) options.served_model_name = {engine_options.model};
  check(options);
  const jinja::Dict variables = chat::read_default_variables(options.default_chat_template_kwargs);
  prepare_process();
  std::jthread last_resort;
  // It is sized once the model has loaded, but outlives all that holds a part of it.
  std::optional<ServerMemory> memory;
  HttpServer http(options);
  const model::Model opened = model::open_adapted_model(engine_options);
  opened.require_tokenizer();
  if (!options.chat_template.empty()) opened.require(model::Task::Generate);
  const chat::ChatTemplate chat =
      opened.spec.pooling ? chat::ChatTemplate() : opened.chat_template(options.chat_template);

  NamedAdapters adapters(options, opened);
  const EngineOptions sized = adapters.with_room(engine_options);
  const auto abort = [&] { http.abort(); };
  std::optional<StackReserve> stacks(std::in_place);
  engine::Neighbours neighbours{
      wanted_memory(options, adapters.loadable_bytes(opened.spec, sized))};
  std::list<Replicas> engines = retrieval::load_engines(options, sized, neighbours, abort);
  if (!engines.empty()) log_note("loading {}", options.served_model_name.front());
  Replicas& replicas =
      engines.emplace_front(opened, sized, neighbours, options.max_queued_requests, abort);
  stacks.reset();
  memory.emplace(replicas.request_memory());
  if (opened.grammars && !opened.spec.pooling) {
    opened.grammars->limit_bytes(memory->part);
    opened.grammars->index();
  }
  log_note("requests may take {} of memory", format_bytes(replicas.request_memory()));

  const Access access(options, http.is_on_loopback());
  ResponseStore responses(memory->requests);
  std::list<ServedModel> models;
  for (Replicas& own : engines) {
    const bool is_first = models.empty();
    models.push_back({is_first ? options.served_model_name
                               : std::vector{options.retrieval_models[models.size() - 1].name},
                      models, options, own.first(), own, own.first().model().require_tokenizer(),
                      is_first ? chat : chat::ChatTemplate(), std::time(nullptr), adapters, access,
                      *memory, responses, variables});
  }
  const ServedModel& model = models.front();
  Workers workers;
  triton::ModelSet triton_models(model, workers);
  const std::unique_ptr<GrpcServer> grpc = start_grpc(options, http, triton_models, memory->part);

  const auto announce = [&] {
    const std::string also = grpc ? fmt::format(", and gRPC on port {}", grpc->port()) : "";
    std::vector<std::string_view> names;
    names.reserve(models.size());
    for (const ServedModel& served : models) names.push_back(served.name());
    write_log_line("", fmt::format("serving {} at http://{}:{}{}", fmt::join(names, ", "),
                                   http.host(), http.port(), also));
  };
  engine::RankPool* const ranks = engine::RankPool::current();
  const std::jthread watcher = ranks != nullptr ? drain_on_loss(*ranks, http) : std::jthread();
  http.run(Router(model, triton_models), workers, *memory, announce, [&] {
    last_resort = exit_after(std::chrono::seconds(options.shutdown_timeout), ranks);
    if (ranks != nullptr) ranks->expect_termination();
    if (grpc) grpc->drain(options.shutdown_timeout);
  });
  for (const Replicas& own : engines) own.rethrow_failure();
  if (ranks != nullptr && !ranks->loss().empty()) fail("{}", ranks->loss());
}

}  // namespace chaski::server

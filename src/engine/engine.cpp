#include "chaski/engine.h"

#include <algorithm>
#include <atomic>
#include <random>

#include "base/error.h"
#include "base/log.h"
#include "base/random.h"
#include "base/system/host_limits.h"
#include "base/units.h"
#include "engine/decoding/draft_model.h"
#include "engine/decoding/draft_options.h"
#include "engine/decoding/head_drafter.h"
#include "engine/executor/runner.h"
#include "engine/neighbours.h"
#include "engine/pooling/options.h"
#include "engine/prepared_request.h"
#include "engine/request_check.h"
#include "engine/scheduler/scheduler.h"
#include "grammar/compiler.h"
#include "model/cache_layout.h"
#include "model/footprint.h"
#include "model/lora/stored_adapter.h"

namespace chaski {
namespace {

constexpr int kDefaultAdapters = 8;

using AdapterPointer = std::shared_ptr<const model::Adapter>;

AdapterPointer read_adapter(const model::Model& model, const std::string& name) {
  return std::make_shared<model::Adapter>(open_adapter(model, name));
}

/// The adapter of requests that bring none, or null.
AdapterPointer default_adapter(const model::Model& model, const EngineOptions& options) {
  if (!options.lora.empty()) return read_adapter(model, options.lora);
  if (options.load_format == "dummy" || !model::has_adapter(model.path)) return nullptr;
  log_note("applying the adapter that is beside the weights");
  return read_adapter(model, model.path);
}

/// An adapter may have learnt to end its answers with a token that its base does not end with.
void stop_where_it_was_trained_to(const model::Adapter& adapter, const model::Model& model,
                                  SamplingParams& sampling) {
  for (const TokenId token : adapter.trained_with.end_tokens) {
    if (!sampling.ignore_eos && std::ranges::count(model.end_tokens, token) == 0)
      sampling.stop_token_ids.push_back(token);
  }
}

void check_rank(const model::Adapter& adapter, const EngineOptions& options) {
  if (!options.max_loras) fail_field("adapter", "needs --enable-lora");
  if (adapter.largest_rank > options.max_lora_rank)
    fail_field("adapter", "has the rank {}, which is above --max-lora-rank {}",
               adapter.largest_rank, *options.max_lora_rank);
}

/// From here on, `max_loras` is set if, and only if, there may be adapters.
EngineOptions with_adapter_limits(EngineOptions options, const model::Model& model,
                                  const AdapterPointer& own) {
  engine::check_sizes(options);
  if (own && options.lora.empty()) options.lora = model.path;
  if (!options.enable_lora && !own) return options;
  options.max_loras = options.max_loras.value_or(options.enable_lora ? kDefaultAdapters : 1);
  options.max_lora_rank = options.max_lora_rank.value_or(
      std::max(model::kDefaultLoraRank, own ? own->largest_rank : 0));
  if (own) check_rank(*own, options);
  return options;
}

model::Model open_checked(const EngineOptions& options) {
  engine::check_sizes(options);
  return model::open_adapted_model(options);
}

EngineOptions with_sizes(EngineOptions options, const backend::BatchLimits& sizes) {
  options.max_num_batched_tokens = sizes.rows;
  options.max_num_seqs = sizes.sequences;
  return options;
}

void report_states(const engine::DeviceCapacity& capacity, const engine::MemoryPlan& plan) {
  log_note("room for {} states and snapshots of {} each", plan.state_slots,
           format_bytes(capacity.needs.state));
  if (plan.sequences < capacity.sizes.sequences) {
    log_note(
        "--max-num-seqs is lowered from {} to {}, since the states of more sequences do not fit",
        capacity.sizes.sequences, plan.sequences);
  }
}

void report(const model::ModelSpec& spec, const engine::DeviceCapacity& capacity,
            const engine::MemoryPlan& plan, const EngineOptions& options) {
  static std::atomic_flag has_told_of_gcu;
  if (options.device == "gcu" && !has_told_of_gcu.test_and_set())
    log_warning("there is no GCU back end, so --device gcu runs on: {}", capacity.description);
  if (options.enforce_eager && !capacity.is_gpu)
    log_note("--enforce-eager changes nothing: the CPU captures no graphs");
  const engine::MemoryNeeds& needs = capacity.needs;
  const int cache_tokens = plan.cache_blocks * options.block_size;
  const int replicas = options.data_parallel_size;
  const std::string cache = fmt::format("KV cache of up to {} tokens ({})", cache_tokens,
                                        format_bytes(cache_tokens * needs.cache_per_token));
  log_note("{}{}; {} of weights; context {}; {}",
           replicas > 1 ? fmt::format("{} replicas, each ", replicas) : "", capacity.description,
           format_bytes(needs.weights), plan.usable_context,
           spec.is_encoder() ? "no KV cache" : cache);
  if (needs.state > 0) report_states(capacity, plan);
  if (plan.usable_context < plan.context) {
    log_warning("the KV cache limits the context to {} tokens of {}", plan.usable_context,
                plan.context);
  }
  if (plan.resident_weights >= needs.weights) return;
  const bool leaves_only_experts = plan.resident_weights >= needs.weights - needs.expert_weights;
  log_warning("only {} of the weights fit in the {} available; {}, which is slow",
              format_bytes(plan.resident_weights), format_bytes(needs.available),
              leaves_only_experts
                  ? "the less used experts are read from the file as tokens need them"
                  : "the rest is read from the file for each token");
}

struct Loaded {
  engine::MemoryPlan plan;
  backend::HeldShares held;
};

/// Sizes the KV cache, and loads the weights.
Loaded load(const model::ModelSpec& spec, const EngineOptions& options, engine::Runner& runner,
            std::uint64_t drafter_bytes, const engine::Neighbours& neighbours) {
  const engine::RequestMemory& requests = neighbours.requests;
  engine::DeviceCapacity capacity = runner.capacity();
  if (!capacity.is_gpu) {
    // A rank measures its own share of the memory.
    const int ranks = options.tensor_parallel_size * options.data_parallel_size;
    if (neighbours.available && ranks == 1) capacity.needs.available = *neighbours.available;
    capacity.needs.other_models = neighbours.planned_bytes / ranks;
    capacity.needs.working += drafter_bytes;
  }
  engine::MemoryPlan plan = plan_memory(spec, capacity.needs, options,
                                        capacity.is_gpu ? engine::RequestMemory() : requests);
  // A card's plan is of its own memory, and the replicas share the host's.
  if (capacity.is_gpu)
    plan.request_memory = requests.share_of(available_memory() / options.data_parallel_size);
  if (options.data_parallel_rank == 0) report(spec, capacity, plan, options);
  const int draft_tokens = engine::max_draft_tokens(spec, options, capacity.is_gpu);
  const int drafting = std::min(plan.sequences, engine::Drafter::kMaxSequences);
  engine::Loading loading{{capacity.sizes.rows, options.block_size, options.max_loras.value_or(0),
                           options.max_lora_rank.value_or(0), plan.state_slots, draft_tokens,
                           std::max(plan.sequences, drafting * (1 + draft_tokens))},
                          plan.context,
                          plan.cache_blocks};
  if (plan.resident_weights < capacity.needs.weights)
    loading.resident_weights = plan.resident_weights;
  return {plan, runner.load(loading)};
}

std::unique_ptr<engine::Drafter> open_head_drafter(const model::Model& model,
                                                   engine::Runner& runner) {
  const model::Footprint bytes = footprint_of(model.spec, model.weights, model.cache_type);
  const auto run = [&runner](const backend::Step& step) {
    runner.start(step);
    return runner.take_result();
  };
  return engine::head_drafter(
      run, cache_layout_of(model.spec).groups(),
      static_cast<double>(bytes.draft_step_bytes) / step_bytes(model.spec, bytes, 1));
}

}  // namespace

struct Engine::Parts {
  Parts(model::Model opened, const EngineOptions& asked, const engine::Neighbours& neighbours)
      : model(engine::for_drafts(std::move(opened), asked)),
        own_adapter(default_adapter(model, asked)),
        options(with_adapter_limits(asked, model, own_adapter)),
        speculation(engine::open_draft_model(model, options, neighbours)),
        runner(engine::open_runner(model, options, neighbours.threads)),
        loaded(load(model.spec, with_sizes(options, runner->capacity().sizes), *runner,
                    speculation.untouched_bytes, neighbours)),
        info{runner->capacity().description,
             plan.usable_context,
             options.block_size,
             plan.cache_blocks,
             options.enable_prefix_caching,
             plan.request_memory,
             plan.planned_bytes,
             plan.sequences,
             plan.state_slots,
             runner->capacity().needs.state,
             loaded.held.dense,
             loaded.held.experts},
        scheduler(scheduler_limits(),
                  {plan.usable_context, model.end_tokens, model.tokenizer.get(),
                   model.spec.vocabulary, model.spec.pooling ? &*model.spec.pooling : nullptr},
                  {options.max_loras.value_or(0),
                   [this](int slot, const model::Adapter& adapter) {
                     runner->load_adapter(slot, adapter);
                   }}),
        seed(options.seed ? *options.seed + options.data_parallel_rank : std::random_device()()) {
    if (model.spec.draft_layer) speculation.drafter = open_head_drafter(model, *runner);
    if (engine::draft_source_of(model.spec, options, runner->capacity().is_gpu) ==
        engine::DraftSource::Ngram)
      speculation.drafter = engine::ngram_drafter();
  }

  const model::Model model;
  const AdapterPointer own_adapter;
  const EngineOptions options;
  engine::Speculation speculation;
  const std::unique_ptr<engine::Runner> runner;
  const Loaded loaded;
  const engine::MemoryPlan& plan = loaded.plan;
  const EngineInfo info;
  engine::Scheduler scheduler;
  const std::uint64_t seed;
  RequestId next_id = 0;
  std::string fault;  ///< written once, before `has_failed`
  std::atomic<bool> has_failed = false;

  engine::SchedulerLimits scheduler_limits() const {
    return {
        .step_rows = runner->capacity().sizes.rows,
        .running = plan.sequences,
        .block_size = options.block_size,
        .blocks = plan.cache_blocks,
        .prefix_caching = options.enable_prefix_caching,
        .draft_tokens = engine::max_draft_tokens(model.spec, options, runner->capacity().is_gpu),
        .cache = cache_layout_of(model.spec),
        .states = plan.state_slots,
        .whole_prompts = model.spec.needs_whole_prompts()};
  }

  /// Checks all of a request, and returns its grammar's matcher or null.
  std::shared_ptr<grammar::Matcher> check(const Request& request) const {
    model.require(request.pooling ? model::Task::Score : model::Task::Generate);
    if (request.adapter && !fits(*request.adapter, model.spec))
      fail_field("adapter", "is for another model");
    if (request.adapter) check_rank(*request.adapter, options);
    if (request.pooling) {
      engine::check_tokens(request, model.spec.vocabulary);
      check_prompt(request.prompt, {.max_tokens = 0});
      engine::check(*request.pooling, request.prompt.size(), model.spec);
      return nullptr;
    }
    engine::check(request.sampling);
    engine::check_tokens(request, model.spec.vocabulary);
    if (!request.sampling.stop.empty() || !request.sampling.bad_words.empty())
      model.require_tokenizer();
    check_prompt(request.prompt, request.sampling);
    if (request.sampling.structured_output.allows_anything()) return nullptr;
    if (!model.grammars) fail_field("structured_output", "needs the model's tokenizer");
    return model.grammars->matcher_for(request.sampling.structured_output);
  }

  void check_prompt(std::span<const TokenId> prompt, const SamplingParams& sampling) const {
    if (prompt.empty()) fail_field("prompt", "is empty; give it at least one token");
    engine::check_tokens("prompt", prompt, model.spec.vocabulary);
    if (std::ssize(prompt) + (sampling.max_tokens == 0 ? 0 : 1) <= plan.usable_context) return;
    fail_field("prompt",
               "has {} tokens, but the maximum context length is {} tokens, reply included{}",
               prompt.size(), plan.usable_context,
               plan.usable_context < plan.context ? " (the KV cache holds no more)" : "");
  }

  void advance() {
    // A draft needs the last token, so with drafts no step is scheduled ahead.
    const bool drafts = speculation.drafter && scheduler.has_room_for_drafts();
    const int depth = runner->is_asynchronous() && !drafts ? 2 : 1;
    while (scheduler.steps_in_flight() < depth) {
      if (drafts) scheduler.make_drafts(*speculation.drafter);
      const backend::Step* step = scheduler.schedule();
      if (step == nullptr) break;
      runner->start(*step);
    }
    if (scheduler.steps_in_flight() > 0) scheduler.commit(runner->take_result());
  }
};

Engine::Engine(const EngineOptions& options) : Engine(open_checked(options), options) {}

Engine::Engine(model::Model model, const EngineOptions& options)
    : Engine(std::move(model), options, {}) {}

Engine::Engine(model::Model model, const EngineOptions& options,
               const engine::Neighbours& neighbours) {
  const EngineOptions settled = engine::for_pooling(model.spec, options);
  parts_ = std::make_unique<Parts>(std::move(model), settled, neighbours);
}

Engine::~Engine() = default;
Engine::Engine(Engine&&) noexcept = default;
Engine& Engine::operator=(Engine&&) noexcept = default;

const EngineInfo& Engine::info() const {
  return parts_->info;
}

const model::Model& Engine::model() const {
  return parts_->model;
}

const SamplingParams& Engine::default_sampling() const {
  return parts_->model.default_sampling;
}

std::vector<TokenId> Engine::encode(std::string_view text) const {
  return model().require_tokenizer().encode(text);
}

std::string Engine::decode(std::span<const TokenId> tokens) const {
  return model().require_tokenizer().decode(tokens);
}

AdapterPointer Engine::open_adapter(const std::string& path) const {
  AdapterPointer adapter = read_adapter(model(), path);
  check_rank(*adapter, parts_->options);
  return adapter;
}

void Engine::check(const Request& request) const {
  parts_->check(request);
}

RequestId Engine::submit(Request request) {
  return submit_prepared(prepare(std::move(request)));
}

engine::PreparedRequest Engine::prepare(Request request) const {
  std::shared_ptr<grammar::Matcher> matcher = parts_->check(request);
  if (request.pooling) request.sampling = {.max_tokens = 0};
  if (request.adapter) stop_where_it_was_trained_to(*request.adapter, model(), request.sampling);
  if (!request.adapter) request.adapter = parts_->own_adapter;
  return engine::prepare(std::move(request), model().tokenizer.get(), model().spec.vocabulary,
                         std::move(matcher));
}

engine::PreparedRequest Engine::prepare_like(const engine::PreparedRequest& other,
                                             std::vector<TokenId> prompt) const {
  parts_->check_prompt(prompt, other.sampling());
  engine::PreparedRequest request{
      {}, other.prepared, other.priority, other.cache_salt, other.adapter};
  request.set_prompt(std::move(prompt));
  return request;
}

RequestId Engine::submit_prepared(engine::PreparedRequest request) {
  const RequestId id = parts_->next_id++;
  request.seed = request.sampling().seed.value_or(random_bits(parts_->seed, id));
  parts_->scheduler.add(id, std::move(request));
  return id;
}

void Engine::cancel(RequestId request) {
  parts_->scheduler.cancel(request);
}

void Engine::reset_prefix_cache() {
  parts_->scheduler.reset_prefix_cache();
}

bool Engine::busy() const {
  return parts_->scheduler.busy();
}

std::vector<Event> Engine::step() {
  Parts& parts = *parts_;
  try {
    if (!parts.has_failed) parts.advance();
  } catch (const Error& error) {
    // A step that stopped halfway leaves the cache in doubt, so nothing may run after it.
    parts.fault =
        fmt::format("the device has failed, and chaski must be restarted: {}", error.what());
    parts.has_failed = true;
    log_warning("{}", parts.fault);
  }
  if (parts.has_failed) parts.scheduler.fail_all(parts.fault);
  return parts.scheduler.take_events();
}

std::string Engine::fault() const {
  return parts_->has_failed ? parts_->fault : parts_->runner->loss();
}

EngineStats Engine::stats() const {
  EngineStats stats = parts_->scheduler.stats();
  stats.experts_read = parts_->runner->experts_read();
  return stats;
}

std::vector<std::vector<Completion>> Engine::generate(std::vector<Request> requests,
                                                      const std::function<void(int)>& on_step) {
  if (busy()) fail("generate needs an idle engine; finish or cancel the submitted requests");
  std::vector<engine::PreparedRequest> prepared;
  prepared.reserve(requests.size());
  for (Request& request : requests) prepared.push_back(prepare(std::move(request)));
  const RequestId first = parts_->next_id;
  std::vector<std::vector<Completion>> replies;
  for (engine::PreparedRequest& request : prepared) {
    replies.emplace_back(request.sampling().n);
    submit_prepared(std::move(request));
  }
  for (int ended = 0; busy();) {
    for (Event& event : step()) {
      ended += event.added.finish_reason ? 1 : 0;
      replies[event.request - first][event.choice].append(std::move(event.added));
    }
    try {
      if (on_step) on_step(ended);
    } catch (...) {
      parts_->scheduler.cancel_all();
      while (busy()) step();
      throw;
    }
  }
  return replies;
}

}  // namespace chaski

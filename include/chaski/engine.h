#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "chaski/error.h"
#include "chaski/options.h"
#include "chaski/request.h"

namespace chaski {

namespace model {
struct Model;
}

namespace engine {
struct PreparedRequest;
struct Neighbours;
}  // namespace engine

/// What was settled when the model was loaded.
struct EngineInfo {
  std::string device;
  int max_model_len = 0;  ///< the most tokens in a prompt and its reply
  int block_size = 0;
  int cache_blocks = 0;
  bool prefix_caching = false;
  std::uint64_t request_memory = 0;  ///< bytes that the memory plan leaves to a server
  std::uint64_t planned_bytes = 0;   ///< of the weights, buffers, KV cache and states
  int max_num_seqs = 0;  ///< which may be less than was asked for, if their states do not fit
  /// For the states and snapshots of a model with recurrent layers.
  int state_slots = 0;
  std::uint64_t state_bytes = 0;  ///< of one slot
  /// The share of their size that the weights take in memory, which is below 1 if compressed.
  double held_dense_share = 1;
  double held_experts_share = 1;
};

struct EngineStats {
  int running = 0;  ///< sequences; a request has one for each of its `n` replies
  int waiting = 0;
  int used_blocks = 0;
  int last_step_tokens = 0;  ///< of the last that finished
  // Since the start.
  std::uint64_t steps = 0;
  std::uint64_t preemptions = 0;
  std::uint64_t prefix_queried_tokens = 0;
  std::uint64_t prefix_hit_tokens = 0;
  std::uint64_t drafts = 0;
  std::uint64_t draft_tokens = 0;
  std::uint64_t accepted_draft_tokens = 0;
  std::uint64_t experts_read = 0;  ///< in all layers; one counts once in a step
  // Now, in a model with recurrent layers.
  int used_states = 0;  ///< slots that sequences hold
  int snapshots = 0;
};

/// A loaded model and its queue of requests. It works only inside `step`. One thread at a time may
/// use it, but any may call the const functions other than `busy` and `stats`.
class Engine {
 public:
  /// Downloads the model if it must. A model that cannot fit is refused before it is loaded.
  explicit Engine(const EngineOptions& options);
  Engine(model::Model model, const EngineOptions& options);
  /// For a server, whose requests and other models share the memory plan and the threads.
  Engine(model::Model model, const EngineOptions& options, const engine::Neighbours& neighbours);
  ~Engine();
  Engine(Engine&&) noexcept;
  Engine& operator=(Engine&&) noexcept;

  const EngineInfo& info() const;
  const model::Model& model() const;
  /// What the checkpoint recommends.
  const SamplingParams& default_sampling() const;

  std::vector<TokenId> encode(std::string_view text) const;
  std::string decode(std::span<const TokenId> tokens) const;

  /// Reads a PEFT folder. It is unloaded when nothing refers to it any more.
  std::shared_ptr<const model::Adapter> open_adapter(const std::string& path) const;

  /// Throws the FieldError that `submit` would. It also compiles the request's grammar, so that
  /// `submit` need not.
  void check(const Request& request) const;
  RequestId submit(Request request);

  /// `submit` in two halves, for a server: any thread may do the checks and the slow work.
  engine::PreparedRequest prepare(Request request) const;
  /// The same request for another prompt. The two share all that was prepared.
  engine::PreparedRequest prepare_like(const engine::PreparedRequest& other,
                                       std::vector<TokenId> prompt) const;
  RequestId submit_prepared(engine::PreparedRequest request);

  /// Frees the request's blocks at once. The next `step` reports its replies as cancelled.
  void cancel(RequestId request);

  /// Later requests reuse nothing that was computed so far.
  void reset_prefix_cache();

  bool busy() const;
  /// Runs the model once, and returns what that added to each reply.
  std::vector<Event> step();
  EngineStats stats() const;
  /// Empty unless the device or a rank has failed. From then on, every request ends with this
  /// error.
  std::string fault() const;

  /// Runs requests to their end on an idle engine. Returns each one's `n` replies. After each step,
  /// `on_step` is told how many replies have ended; if it throws, the rest are cancelled.
  std::vector<std::vector<Completion>> generate(std::vector<Request> requests,
                                                const std::function<void(int)>& on_step = {});

  // These two need an idle engine too.
  /// An embedding model's vector for each text.
  std::vector<std::vector<float>> embed(std::span<const std::string> texts,
                                        const PoolingOptions& options = {});
  /// How well each document answers the query: a reranker's score, or the cosine of two embeddings.
  std::vector<float> score(const std::string& query, std::span<const std::string> documents,
                           const PoolingOptions& options = {});

 private:
  struct Parts;

  std::unique_ptr<Parts> parts_;
};

}  // namespace chaski

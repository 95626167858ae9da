#include "engine/pooling/options.h"

#include <algorithm>

#include "base/error.h"
#include "engine/memory_plan.h"

namespace chaski::engine {
namespace {

// Whole texts leave a step partly empty, so these steps are longer than a chat model's.
constexpr int kDefaultRows = 1024;

}  // namespace

EngineOptions for_pooling(const model::ModelSpec& spec, EngineOptions options) {
  if (!spec.pooling) return options;
  if ((!options.speculative_model.empty() && options.speculative_model != "none") ||
      options.num_speculative_tokens)
    fail("{} writes no text, so it has no use for drafts", options.model);
  options.speculative_model = "none";
  if (spec.is_encoder() && (options.kv_cache_dtype != "auto" || options.num_gpu_blocks_override)) {
    fail("{} has no KV cache; leave out --kv-cache-dtype and --num-gpu-blocks-override",
         options.model);
  }
  if (!spec.needs_whole_prompts()) return options;

  options.enable_prefix_caching = false;
  const int context =
      std::min(options.max_model_len.value_or(spec.default_context()), spec.longest_context());
  const int rows = options.max_num_batched_tokens.value_or(std::max(context, kDefaultRows));
  if (rows < context) {
    fail(
        "{} reads a text of up to {} tokens in one step, but --max-num-batched-tokens is {}; raise "
        "it, or lower --max-model-len",
        options.model, context, rows);
  }
  if (const int most = std::min(spec.narrowest_window(), kMaxStepRows); context > most)
    fail("{} can pool at most {} tokens in this way; lower --max-model-len", options.model, most);
  options.max_num_batched_tokens = rows;
  return options;
}

}  // namespace chaski::engine

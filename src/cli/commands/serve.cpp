#include "server/serve.h"

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <iterator>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json.h"
#include "base/log.h"
#include "cli/commands/commands.h"
#include "cli/flags/common.h"
#include "text/python_strings.h"
#include "text/text_file.h"

namespace chaski::cli {
namespace {

/// An empty key, as an unset shell variable gives, is refused: it would leave the server open.
std::vector<std::string> api_keys(std::vector<std::string> keys,
                                  const std::vector<std::string>& files) {
  const auto check = [](std::string_view source, std::string_view key) {
    if (text::strip(key).empty())
      fail("{} is empty; give a key, or leave it out to serve without one", source);
  };
  for (const std::string& key : keys) check("--api-key", key);
  for (const std::string& file : files) {
    const std::string lines = text::read_text_file(file);
    check("--api-key-file " + file, lines);
    for (const std::string_view line : text::split(lines, "\n")) {
      if (!text::strip(line).empty()) keys.emplace_back(line);
    }
  }
  for (const char* name : {"CHASKI_API_KEY", "VLLM_API_KEY"}) {
    const char* key = std::getenv(name);
    if (key == nullptr || !keys.empty()) continue;
    check(name, key);
    keys.emplace_back(key);
  }
  // HTTP drops the spaces around a header's value, so a key with any could never match.
  for (std::string& key : keys) key = std::string(text::strip(key));
  return keys;
}

/// Each value may be a JSON list, as in vLLM.
std::vector<std::string> flattened(const std::string& flag,
                                   const std::vector<std::string>& values) {
  std::vector<std::string> items;
  for (const std::string& given : values) {
    const Json named = {{"list", given.starts_with('[') ? parse_json(given, flag) : Json(given)}};
    std::ranges::copy(Fields(named, flag).require<std::vector<std::string>>("list"),
                      std::back_inserter(items));
  }
  return items;
}

/// Each value is MODEL or NAME=MODEL.
void add_retrieval_models(const std::string& flag, const std::string& task,
                          const std::vector<std::string>& values, server::ServerOptions& options) {
  for (const std::string& value : values) {
    std::error_code ignored;
    const std::size_t mark =
        std::filesystem::exists(value, ignored) ? std::string::npos : value.find('=');
    const std::string name = value.substr(0, mark), model = value.substr(mark + 1);
    if (name.empty() || model.empty())
      fail("{} takes MODEL or NAME=MODEL, not \"{}\"", flag, value);
    options.retrieval_models.push_back({flag, name, model, task});
  }
}

class Serve final : public Command {
 public:
  void declare(Flags& flags) override {
    flags.heading("Server");
    // Its settings have become flags before this is parsed.
    flags.value("--config", config_, "A YAML file of flags, which the command line overrides");
    flags.value("--host", options_.host,
                "The address to listen on; 0.0.0.0 serves other machines too");
    flags.value("--port", options_.port, "The HTTP port; 0 takes any free one");
    flags.value("--grpc-port", options_.grpc_port, "Default: 8001");
    flags.toggle("!--no-grpc", options_.grpc, "Speak only HTTP");
    flags.list("--served-model-name,-a,--alias", options_.served_model_name,
               "The model's name in the OpenAI API; may be several");
    flags.list(
        "--api-key", options_.api_key,
        "Ask for this bearer token; may be repeated; default: CHASKI_API_KEY or VLLM_API_KEY");
    flags.list("--api-key-file", key_files_, "A file with a key on each line");
    flags.list("--allowed-hosts", hosts_,
               "Answer to this host name too, or to any with *; may be repeated");
    flags.list("--allowed-origins", origins_,
               "Let pages from there call the API (CORS); may be repeated");
    flags.value("--max-queued-requests", options_.max_queued_requests,
                "Maximum sequences that wait or run in a replica");
    flags.value("--request-memory", options_.request_memory,
                "MiB for requests and replies; default: a quarter of what the model leaves, from "
                "64 to 2048");
    flags.value("--data-parallel-size,--dp", replicas_, "Replicas of the model behind the port");
    flags.value("--max-logprobs", options_.max_logprobs, "Maximum alternatives listed for a token");
    flags.always("--metrics,--cb,--cont-batching", "Always on");
    flags.value("--timeout-keep-alive", options_.timeout_keep_alive,
                "Seconds that a client may keep us waiting");
    flags.value("--stall-timeout", options_.stall_timeout,
                "Seconds without a finished step after which /health fails");
    flags.value("--shutdown-timeout", options_.shutdown_timeout,
                "Seconds to finish requests in after SIGTERM");

    flags.heading("Embedding and reranking");
    flags.list("--embedding-model", embedding_models_,
               "Also serve this embedding model, as MODEL or NAME=MODEL; may be repeated");
    flags.list("--reranker-model", reranker_models_, "The same for a reranker");
    flags.value("--max-embed-len", options_.max_embed_len,
                "Maximum tokens in a text for those; default: the model's, up to 8192");
    flags.toggle("--embed-token-ids", options_.embed_token_ids,
                 "Take token ids at /v1/embeddings; they must be this model's");

    flags.heading("Adapters by name");
    flags.several("--lora-modules", options_.lora_modules,
                  "NAME=PATH of each adapter, which requests name as their model");
    flags.value("--lora-dir", options_.lora_dir,
                "Let clients load and unload the adapters in this folder");
    flags.value("--max-cpu-loras", options_.max_cpu_loras,
                "Maximum adapters that have names at once");

    flags.heading("Chat");
    declare_chat_template(flags, options_.chat_template);
    declare_template_variables(flags, options_.default_chat_template_kwargs);
    flags.toggle("--trust-request-chat-template", options_.trust_request_chat_template,
                 "Run the chat_template that a request brings");
    flags.toggle("--special-tokens-in-messages", options_.special_tokens_in_messages,
                 "Read a special token's spelling in a message as that token");
    flags.value("--tool-call-parser", options_.tool_call_parser,
                "auto, or a syntax of calls by vLLM's name, such as hermes or mistral");
    flags.value("--reasoning-parser", options_.reasoning_parser,
                "auto, a syntax by vLLM's name, or none to leave reasoning in the content");
    flags.toggle("--enable-auto-tool-choice", auto_tool_choice_, "Always on");
    engine_.declare(flags);
  }

  void run() override {
    EngineOptions engine = engine_.settle();
    add_retrieval_models("--embedding-model", "embed", embedding_models_, options_);
    add_retrieval_models("--reranker-model", "score", reranker_models_, options_);
    if (engine.model.empty() && !options_.retrieval_models.empty()) {
      fail("name the first model with -m, even if it is an embedding model; {} is for one more",
           options_.retrieval_models[0].flag);
    }
    engine.data_parallel_size = replicas_;
    if (auto_tool_choice_) log_note("--enable-auto-tool-choice changes nothing: it is always on");
    options_.disable_log_requests = engine_.disables_request_log();
    options_.api_key = api_keys(options_.api_key, key_files_);
    options_.allowed_origins = flattened("--allowed-origins", origins_);
    options_.allowed_hosts = flattened("--allowed-hosts", hosts_);
    server::serve(options_, engine);
  }

 private:
  std::string config_;
  server::ServerOptions options_;
  std::vector<std::string> origins_, hosts_, key_files_, embedding_models_, reranker_models_;
  int replicas_ = 1;
  bool auto_tool_choice_ = false;
  EngineFlags engine_;
};

}  // namespace

std::unique_ptr<Command> serve_command() {
  return std::make_unique<Serve>();
}

}  // namespace chaski::cli

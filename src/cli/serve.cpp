#include "server/serve.h"

#include <nlohmann/json.hpp>

#include "base/environment.h"
#include "base/error.h"
#include "base/json.h"
#include "base/log.h"
#include "cli/commands.h"
#include "cli/common_flags.h"

namespace chaski::cli {
namespace {

class Serve final : public Command {
 public:
  void declare(Flags& flags) override {
    flags.positional("MODEL", model_, "The same as -m");
    flags.heading("Server");
    flags.value("--host", options_.host, "0.0.0.0 serves other machines too");
    flags.value("--port", options_.port, "0 takes any free one");
    flags.value("--grpc-port", options_.grpc_port, "Default: 8001");
    flags.toggle("!--no-grpc", options_.grpc, "Speak only HTTP");
    flags.list("--served-model-name,-a,--alias", options_.served_model_name,
               "The model's name in the OpenAI API; may be repeated");
    flags.value("--api-key", options_.api_key,
                "Ask for this bearer token; default: CHASKI_API_KEY or VLLM_API_KEY");
    flags.list("--allowed-origins", origins_,
               "Let pages from there call the API (CORS); may be repeated");
    flags.value("--max-queued-requests", options_.max_queued_requests,
                "The most sequences that wait or run in a replica");
    flags.value("--data-parallel-size,--dp", replicas_, "Replicas of the model behind the port");
    flags.value("--max-logprobs", options_.max_logprobs,
                "The most alternatives listed for a token");
    flags.always("--metrics,--cb,--cont-batching", "Always on");
    flags.value("--timeout-keep-alive", options_.timeout_keep_alive,
                "Seconds that a client may keep us waiting");
    flags.value("--shutdown-timeout", options_.shutdown_timeout,
                "Seconds to finish requests in after SIGTERM");

    flags.heading("Adapters by name");
    flags.several("--lora-modules", options_.lora_modules,
                  "NAME=PATH of each adapter, which requests name as their model");
    flags.value("--lora-dir", options_.lora_dir,
                "Let clients load and unload the adapters in this folder");
    flags.value("--max-cpu-loras", options_.max_cpu_loras,
                "The most adapters that have names at once");

    flags.heading("Chat");
    declare_chat_template(flags, options_.chat_template);
    flags.toggle("--trust-request-chat-template", options_.trust_request_chat_template,
                 "Run the chat_template that a request brings");
    flags.toggle("--special-tokens-in-messages", options_.special_tokens_in_messages,
                 "Read a special token's spelling in a message as that token");
    flags.value("--tool-call-parser", options_.tool_call_parser, "auto, hermes or llama3_json");
    flags.value("--reasoning-parser", options_.reasoning_parser,
                "auto, or none to leave <think> in the content");
    flags.toggle("--enable-auto-tool-choice", auto_tool_choice_, "Always on");
    engine_.declare(flags);
  }

  void run() override {
    EngineOptions engine = engine_.settle();
    if (!model_.empty() && !engine.model.empty())
      fail("name the model once, not as {} and as {}", model_, engine.model);
    if (!model_.empty()) engine.model = model_;
    engine.data_parallel_size = replicas_;
    if (auto_tool_choice_) log_note("--enable-auto-tool-choice changes nothing: it is always on");
    for (const char* name : {"CHASKI_API_KEY", "VLLM_API_KEY"}) {
      if (options_.api_key.empty()) options_.api_key = environment(name).value_or("");
    }
    for (const std::string& given : origins_) {
      // vLLM takes a JSON list.
      const Json named = {{"origins", given.starts_with('[')
                                          ? parse_json(given, "--allowed-origins")
                                          : Json(given)}};
      const auto origins =
          Fields(named, "--allowed-origins").require<std::vector<std::string>>("origins");
      options_.allowed_origins.insert(options_.allowed_origins.end(), origins.begin(),
                                      origins.end());
    }
    server::serve(options_, engine);
  }

 private:
  std::string model_;
  server::ServerOptions options_;
  std::vector<std::string> origins_;
  int replicas_ = 1;
  bool auto_tool_choice_ = false;
  EngineFlags engine_;
};

}  // namespace

std::unique_ptr<Command> serve_command() {
  return std::make_unique<Serve>();
}

}  // namespace chaski::cli

#pragma once

#include <optional>
#include <string>
#include <vector>

namespace chaski::server {

/// An embedding model or a reranker that is served beside the first model.
struct RetrievalModel {
  std::string flag;  ///< that named it
  std::string name, model, task;
};

/// Each field is the command-line flag of that name.
struct ServerOptions {
  std::string host = "127.0.0.1";
  int port = 8000;
  std::optional<int> grpc_port;
  bool grpc = true;
  std::vector<std::string> served_model_name;
  std::vector<std::string> api_key;  ///< any of them will do
  std::vector<std::string> allowed_origins;
  std::vector<std::string> allowed_hosts;

  std::string chat_template;
  std::string default_chat_template_kwargs;  ///< JSON
  bool trust_request_chat_template = false;
  bool special_tokens_in_messages = false;
  std::string tool_call_parser = "auto";
  std::string reasoning_parser = "auto";
  bool disable_log_requests = false;

  std::vector<RetrievalModel> retrieval_models;
  std::optional<int> max_embed_len;
  bool embed_token_ids = false;

  std::vector<std::string> lora_modules;
  std::string lora_dir;
  int max_cpu_loras = 64;

  int max_logprobs = 20;
  int max_queued_requests = 4096;
  std::optional<int> request_memory;  ///< in MiB
  int stall_timeout = 60;
  int timeout_keep_alive = 60;
  int shutdown_timeout = 30;
};

inline constexpr int kDefaultGrpcPort = 8001;
inline constexpr int kMaxBodyBytes = 32 << 20;
/// Of a client's own name for its request, which every piece of the reply repeats.
inline constexpr std::size_t kMaxRequestIdBytes = 1024;

}  // namespace chaski::server

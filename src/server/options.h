#pragma once

#include <optional>
#include <string>
#include <vector>

namespace chaski::server {

/// Each field is the command-line flag of that name.
struct ServerOptions {
  std::string host = "127.0.0.1";
  int port = 8000;
  std::optional<int> grpc_port;
  bool grpc = true;
  std::vector<std::string> served_model_name;
  std::string api_key;
  std::vector<std::string> allowed_origins;

  std::string chat_template;
  bool trust_request_chat_template = false;
  bool special_tokens_in_messages = false;
  std::string tool_call_parser = "auto";
  std::string reasoning_parser = "auto";

  std::vector<std::string> lora_modules;
  std::string lora_dir;
  int max_cpu_loras = 64;

  int max_logprobs = 20;
  int max_queued_requests = 4096;
  int timeout_keep_alive = 60;
  int shutdown_timeout = 30;
};

inline constexpr int kDefaultGrpcPort = 8001;
inline constexpr int kMostBodyBytes = 32 << 20;

}  // namespace chaski::server

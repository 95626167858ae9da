#pragma once

#include <map>
#include <string>

namespace chaski::model {

/// How an embedding model or a reranker wants its texts written.
struct PoolingTextFormat {
  std::map<std::string, std::string> prompts;  ///< by name
  std::string default_prompt;
  bool pools_prompt = true;  ///< the prompt's tokens count in the mean
  bool lowercases = false;

  /// Empty, or a reranker's whole text, with {instruction}, {query} and {document} in it.
  std::string pair_template;
  /// Texts are messages for the chat template, and the prompt is the system's.
  bool uses_chat_template = false;
  bool adds_generation_prompt = false;
};

}  // namespace chaski::model

#pragma once

#include <cstdint>
#include <optional>

// The numbers that clients of vLLM, llama.cpp and Ollama send to say "none".
namespace chaski::engine {

/// -1 asks for a random seed. llama.cpp's own constant is the same in 32 unsigned bits.
constexpr std::optional<std::uint64_t> seed_if_set(std::optional<std::uint64_t> seed) {
  if (seed == UINT64_MAX || seed == UINT32_MAX) return std::nullopt;
  return seed;
}

/// -1 is no limit, and -2 is "until the context is full".
constexpr std::optional<int> max_tokens_if_set(std::optional<int> max_tokens) {
  if (max_tokens == -1 || max_tokens == -2) return std::nullopt;
  return max_tokens;
}

}  // namespace chaski::engine

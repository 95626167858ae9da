#pragma once

#include <random>
#include <string>
#include <string_view>

namespace chaski::server {

inline constexpr int kIdSize = 24;
inline constexpr int kCallIdSize = 9;  // the only size that Mistral's templates take back

/// Letters and digits that nobody can foretell, because a stored response is fetched by its id.
inline std::string random_name(int size) {
  constexpr std::string_view kCharacters = "0123456789abcdefghijklmnopqrstuvwxyz";
  thread_local std::random_device random("/dev/urandom");
  std::string name(size, ' ');
  for (char& c : name) c = kCharacters[random() % kCharacters.size()];
  return name;
}

}  // namespace chaski::server

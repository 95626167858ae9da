#include "model/architecture.h"

#include <array>

#include <fmt/ranges.h>

#include "base/error.h"

namespace chaski::model {
namespace {

constexpr std::array kArchitectures = {
    Architecture{"llama", read_llama_spec, find_llama_weights},
};

}  // namespace

const Architecture& architecture_of(const checkpoint::Checkpoint& checkpoint) {
  const bool is_gguf = checkpoint.convention == checkpoint::Convention::Gguf;
  const auto name =
      checkpoint.fields().require<std::string>(is_gguf ? "general.architecture" : "model_type");
  std::vector<std::string_view> known;
  for (const Architecture& architecture : kArchitectures) {
    if (architecture.name == name) return architecture;
    known.push_back(architecture.name);
  }
  fail("{}: the architecture \"{:.60}\" is not supported; chaski runs {}",
       checkpoint.config_path.string(), name, fmt::join(known, ", "));
}

}  // namespace chaski::model

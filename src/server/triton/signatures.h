#pragma once

#include <string_view>
#include <vector>

#include "server/triton/service.h"

namespace chaski::server::triton {

/// The five models of the TensorRT-LLM back end's in-flight batching set-up.
std::vector<Signature> all_signatures();

/// Whether it names an input of that back end for a feature that chaski does not have.
bool is_unsupported_input(std::string_view name);

}  // namespace chaski::server::triton

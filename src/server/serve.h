#pragma once

#include "chaski/options.h"
#include "server/options.h"

namespace chaski::server {

/// Loads the model, and serves it until SIGTERM or SIGINT.
void serve(ServerOptions options, const EngineOptions& engine_options);

}  // namespace chaski::server

#pragma once

#include "server/http/http.h"

namespace chaski::testing {

/// Gives the request to the routes of a tiny model, with no socket between, and waits for the end.
void exercise(server::HttpRequest request);

}  // namespace chaski::testing

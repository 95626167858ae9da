#pragma once

#include "server/http/http.h"
#include "server/triton/service.h"

namespace chaski::server::triton {

/// Any route under /v2.
Answer answer(Service& service, const HttpRequest& request);

// The routes that run a model. `request` has its name, version and peer.
Answer generate(Service& service, InferRequest request, const HttpRequest& http);
Answer infer(Service& service, InferRequest request, const HttpRequest& http);

}  // namespace chaski::server::triton

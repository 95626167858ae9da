#pragma once

#include "server/http/server.h"
#include "server/served_model.h"
#include "server/triton/service.h"

namespace chaski::server {

/// Sends a request to its route, behind the checks of Access, and shapes errors as its API does.
class Router final : public HttpHandler {
 public:
  Router(const ServedModel& model, triton::Service& triton) : model_(model), triton_(triton) {}

  std::size_t screen(const HttpRequest& request) const override;
  Answer answer(const HttpRequest& request) const override;
  HttpResponse refuse(const HttpRequest& request, const std::exception& error) const override;

 private:
  Answer route(const HttpRequest& request) const;
  void allow_origin(const HttpRequest& request, HttpResponse& response) const;

  const ServedModel& model_;
  triton::Service& triton_;
};

}  // namespace chaski::server

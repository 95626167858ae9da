#pragma once

#include <string>

#include "server/http/http.h"

namespace chaski::server {

/// The client's own id for a request, if it is fit to be sent back, or else a new one.
std::string id_for(const HttpRequest& request);

/// One line, with nothing of the body. `status` is 0 if the client left first. It never waits: a
/// line is dropped while nobody reads the log.
void log_request(const HttpRequest& request, int status, const Ticket* ticket, double seconds);

}  // namespace chaski::server

#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "engine/prepared_request.h"
#include "server/options.h"

namespace chaski::server {

/// Decides who may use the server, by the values of a request's headers. An absent one is empty.
class Access {
 public:
  /// `options` must outlive this.
  Access(const ServerOptions& options, bool is_on_loopback);

  /// Whether there is no API key, or the header has one of them.
  bool has_key(std::string_view authorization) const;

  /// Refuses with 403 what a page of another site could have made a browser send: a foreign origin,
  /// or a foreign name that has been pointed at this machine.
  void check_site(std::string_view host, std::string_view origin) const;
  bool allows_origin(std::string_view origin) const;

  /// `peer` is the connection's address, a colon and its port.
  engine::Sender sender(std::string_view authorization, std::string_view peer) const;

 private:
  bool is_own_name(const std::string& name) const;

  const ServerOptions& options_;
  const bool is_on_loopback_;
  const std::string machine_name_;
  const std::string secret_;  ///< hashed with each bearer token, so that no client knows its scope
};

}  // namespace chaski::server

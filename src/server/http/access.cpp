#include "server/http/access.h"

#include <algorithm>
#include <array>
#include <climits>
#include <random>

#include <arpa/inet.h>
#include <fmt/format.h>
#include <unistd.h>

#include "base/random.h"
#include "base/strings.h"
#include "server/refusal.h"

namespace chaski::server {
namespace {

std::string machine_name() {
  std::array<char, HOST_NAME_MAX + 1> name{};
  gethostname(name.data(), HOST_NAME_MAX);
  return to_lower(name.data());
}

std::string random_secret() {
  std::random_device random;
  return fmt::format("{:08x}{:08x}{:08x}{:08x}", random(), random(), random(), random());
}

std::string_view bearer_token(std::string_view authorization) {
  constexpr std::string_view kScheme = "bearer ";
  if (to_lower(authorization.substr(0, kScheme.size())) != kScheme) return {};
  return authorization.substr(kScheme.size());
}

/// The time taken must not tell how much of a guess was right.
bool is_same_key(std::string_view guess, std::string_view key) {
  std::size_t difference = guess.size() ^ key.size();
  for (std::size_t i = 0; i < guess.size(); ++i)
    difference |= static_cast<unsigned char>(guess[i] ^ key[i % key.size()]);
  return difference == 0;
}

/// In lower case, without a port, an IPv6 address's brackets or a closing dot.
std::string name_in(std::string_view host) {
  if (host.starts_with('[')) return to_lower(host.substr(1, host.find(']') - 1));
  host = host.substr(0, host.find(':'));
  if (host.ends_with('.')) host.remove_suffix(1);
  return to_lower(host);
}

bool is_address(const std::string& name) {
  in6_addr address{};
  return inet_pton(AF_INET, name.c_str(), &address) == 1 ||
         inet_pton(AF_INET6, name.c_str(), &address) == 1;
}

/// Nobody outside a network can register such a name and point it there.
bool is_private_name(const std::string& name) {
  constexpr std::array kEndings = {".local", ".lan", ".internal", ".home.arpa"};
  return name.find('.') == std::string::npos ||
         std::ranges::any_of(kEndings, [&](const char* ending) { return name.ends_with(ending); });
}

}  // namespace

Access::Access(const ServerOptions& options, bool is_on_loopback)
    : options_(options),
      is_on_loopback_(is_on_loopback),
      machine_name_(machine_name()),
      secret_(random_secret()) {}

bool Access::has_key(std::string_view authorization) const {
  bool matches = options_.api_key.empty();
  for (const std::string& key : options_.api_key)
    matches |= is_same_key(bearer_token(authorization), key);
  return matches;
}

bool Access::is_own_name(const std::string& name) const {
  const auto is_named = [&](const std::string& given) {
    return given == "*" || name_in(given) == name;
  };
  return is_address(name) || name == "localhost" || name.ends_with(".localhost") ||
         name == "host.docker.internal" || name == machine_name_ ||
         name == name_in(options_.host) || std::ranges::any_of(options_.allowed_hosts, is_named);
}

void Access::check_site(std::string_view host, std::string_view origin) const {
  const std::string name = name_in(host);
  const bool is_own = host.empty() || is_own_name(name);
  const auto refuse_host = [&] {
    throw Refusal(
        403,
        fmt::format(
            "this server does not answer to the host \"{:.200}\"; allow it with --allowed-hosts",
            name));
  };
  // A server that faces a network has names that it cannot know, such as a cluster's.
  if (!is_own && (is_on_loopback_ || !options_.allowed_hosts.empty())) refuse_host();
  if (origin.empty() || allows_origin(origin)) return;

  const std::size_t scheme_end = origin.find("://");
  if (scheme_end == std::string_view::npos || host.empty() ||
      to_lower(origin.substr(scheme_end + 3)) != to_lower(host)) {
    throw Refusal(
        403,
        fmt::format(
            "pages from \"{:.200}\" may not call this server; allow them with --allowed-origins",
            origin));
  }
  // The origin is the server's own page, unless a foreign name now leads here.
  if (!is_own && !is_private_name(name) && options_.api_key.empty()) refuse_host();
}

bool Access::allows_origin(std::string_view origin) const {
  return std::ranges::any_of(options_.allowed_origins, [&](const std::string& allowed) {
    return allowed == "*" || allowed == origin;
  });
}

engine::Sender Access::sender(std::string_view authorization, std::string_view peer) const {
  const std::hash<std::string_view> hash;
  const std::uint64_t scope = hash(secret_ + std::string(bearer_token(authorization)));
  // 0 stands for no sender at all.
  return {.client = random_bits(scope, hash(peer.substr(0, peer.rfind(':')))) | 1,
          .connection = random_bits(scope, hash(peer)) | 1,
          .cache_scope = scope};
}

}  // namespace chaski::server

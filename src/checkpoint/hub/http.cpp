#include "checkpoint/hub/http.h"

#include <algorithm>
#include <array>
#include <exception>
#include <filesystem>
#include <memory>

#include <boost/algorithm/string/trim.hpp>
#include <curl/curl.h>

#include "base/error.h"
#include "base/strings.h"
#include "base/system/environment.h"

namespace chaski::checkpoint {
namespace {

constexpr long kMaxConnectSeconds = 30;
constexpr long kMaxStallSeconds = 3600;

struct Transfer {
  CURL* curl;
  const std::function<void(std::string_view)>& receive;
  std::uint64_t unwanted;  ///< bytes to drop if the server ignores the range
  HttpResponse response;
  std::exception_ptr failure;
};

int status_of(CURL* curl) {
  long status = 0;
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
  return static_cast<int>(status);
}

std::size_t on_body(char* data, std::size_t /*one*/, std::size_t size, void* context) {
  auto& transfer = *static_cast<Transfer*>(context);
  transfer.response.status = status_of(transfer.curl);
  if (!transfer.response.ok()) return size;
  const std::size_t dropped =
      transfer.response.status == 200 ? std::min(transfer.unwanted, size) : 0;
  transfer.unwanted -= dropped;
  try {
    transfer.receive({data + dropped, size - dropped});
  } catch (...) {
    transfer.failure = std::current_exception();
    return 0;
  }
  return size;
}

std::size_t on_header(char* data, std::size_t /*one*/, std::size_t size, void* context) {
  auto& headers = static_cast<Transfer*>(context)->response.headers;
  const std::string_view line(data, size);
  const std::size_t colon = line.find(':');
  if (line.starts_with("HTTP/")) {
    headers.clear();  // They were a redirect's or a proxy's.
  } else if (colon != std::string_view::npos) {
    std::string& value = headers[to_lower(line.substr(0, colon))];
    if (!value.empty()) value += ", ";
    value += boost::trim_copy(std::string(line.substr(colon + 1)));
  }
  return size;
}

void set_timeouts(CURL* curl, long seconds) {
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, std::min(seconds, kMaxConnectSeconds));
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, std::min(seconds, kMaxStallSeconds));
}

void set_certificates(CURL* curl) {
  for (const char* name :
       {"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_DIR"}) {
    const std::optional<std::string> path = environment(name);
    if (!path) continue;
    std::error_code ignored;
    const bool is_folder = std::filesystem::is_directory(*path, ignored);
    curl_easy_setopt(curl, is_folder ? CURLOPT_CAPATH : CURLOPT_CAINFO, path->c_str());
    return;
  }
  // The wheel carries Debian's libcurl, which knows only Debian's place for certificates.
  for (const char* bundle :
       {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt",
        "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"}) {
    if (std::error_code ignored; !std::filesystem::exists(bundle, ignored)) continue;
    curl_easy_setopt(curl, CURLOPT_CAINFO, bundle);
    return;
  }
}

/// libcurl reads the other proxy variables itself, but this one only in lower case.
void set_proxy(CURL* curl, const std::string& url) {
  const std::optional<std::string> proxy = environment("HTTP_PROXY");
  if (proxy && url.starts_with("http://") && !environment("http_proxy"))
    curl_easy_setopt(curl, CURLOPT_PROXY, proxy->c_str());
}

bool is_transient(CURLcode result) {
  constexpr std::array kTransient = {CURLE_COULDNT_RESOLVE_PROXY,
                                     CURLE_COULDNT_RESOLVE_HOST,
                                     CURLE_COULDNT_CONNECT,
                                     CURLE_SSL_CONNECT_ERROR,
                                     CURLE_OPERATION_TIMEDOUT,
                                     CURLE_SEND_ERROR,
                                     CURLE_RECV_ERROR,
                                     CURLE_GOT_NOTHING,
                                     CURLE_PARTIAL_FILE,
                                     CURLE_WEIRD_SERVER_REPLY,
                                     CURLE_HTTP2,
                                     CURLE_HTTP2_STREAM};
  return std::ranges::count(kTransient, result) > 0;
}

}  // namespace

HttpResponse http_get(const HttpRequest& request,
                      const std::function<void(std::string_view)>& receive) {
  const std::unique_ptr<CURL, void (*)(CURL*)> handle(curl_easy_init(), curl_easy_cleanup);
  CURL* curl = handle.get();
  ensure(curl != nullptr, "libcurl starts");
  Transfer transfer{curl, receive, request.from};
  std::array<char, CURL_ERROR_SIZE> reason{};
  const std::string range = fmt::format("{}-", request.from);

  curl_easy_setopt(curl, CURLOPT_URL, request.url.c_str());
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "chaski");
  curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
  curl_easy_setopt(curl, CURLOPT_MAXREDIRS, 10L);
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  set_timeouts(curl, request.timeout_seconds);
  set_certificates(curl);
  set_proxy(curl, request.url);
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, reason.data());
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, on_header);
  curl_easy_setopt(curl, CURLOPT_HEADERDATA, &transfer);
  if (request.from > 0) curl_easy_setopt(curl, CURLOPT_RANGE, range.c_str());
  if (!request.token.empty()) {
    curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, request.token.c_str());
  }

  const CURLcode result = curl_easy_perform(curl);
  if (transfer.failure) std::rethrow_exception(transfer.failure);
  if (result != CURLE_OK) {
    const bool is_untrusted =
        result == CURLE_PEER_FAILED_VERIFICATION || result == CURLE_SSL_CACERT_BADFILE;
    throw NetworkError(
        fmt::format(
            "cannot fetch {}: {}{}", request.url,
            reason[0] != 0 ? reason.data() : curl_easy_strerror(result),
            is_untrusted ? "; set SSL_CERT_FILE to a file of the certificates to trust" : ""),
        is_transient(result));
  }
  curl_off_t retry_after = 0;
  curl_easy_getinfo(curl, CURLINFO_RETRY_AFTER, &retry_after);
  transfer.response.retry_after_seconds = retry_after;
  transfer.response.status = status_of(curl);
  return transfer.response;
}

std::string escape_segment(std::string_view segment) {
  const std::unique_ptr<char, void (*)(void*)> escaped(
      curl_easy_escape(nullptr, segment.data(), static_cast<int>(segment.size())), curl_free);
  return escaped.get();
}

}  // namespace chaski::checkpoint

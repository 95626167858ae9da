#include "checkpoint/http.h"

#include <algorithm>
#include <array>
#include <exception>
#include <memory>

#include <curl/curl.h>
#include <strings.h>

#include "base/error.h"

namespace chaski::checkpoint {
namespace {

constexpr long kConnectSeconds = 10;
constexpr long kStallSeconds = 120;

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
  const std::string_view line(data, size);
  const std::size_t end = line.find(">; rel=\"next\"");
  if (end != std::string_view::npos && strncasecmp(data, "link:", 5) == 0) {
    const std::size_t begin = line.rfind('<', end) + 1;
    static_cast<Transfer*>(context)->response.next_page = line.substr(begin, end - begin);
  }
  return size;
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
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, kConnectSeconds);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, kStallSeconds);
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
    throw NetworkError(fmt::format("cannot fetch {}: {}", request.url,
                                   reason[0] != 0 ? reason.data() : curl_easy_strerror(result)));
  }
  transfer.response.status = status_of(curl);
  return transfer.response;
}

std::string escape_segment(std::string_view segment) {
  const std::unique_ptr<char, void (*)(void*)> escaped(
      curl_easy_escape(nullptr, segment.data(), static_cast<int>(segment.size())), curl_free);
  return escaped.get();
}

}  // namespace chaski::checkpoint

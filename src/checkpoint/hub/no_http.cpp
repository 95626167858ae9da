// For builds without libcurl. Hub names still find what is already in the cache.
#include "checkpoint/hub/http.h"

namespace chaski::checkpoint {

HttpResponse http_get(const HttpRequest& /*request*/,
                      const std::function<void(std::string_view)>& /*receive*/) {
  throw NetworkError("this static build cannot download; copy the model's files here");
}

std::string escape_segment(std::string_view segment) {
  return std::string(segment);
}

}  // namespace chaski::checkpoint

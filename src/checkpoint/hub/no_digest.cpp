// For builds without OpenSSL, which download nothing.
#include "checkpoint/hub/digest.h"

namespace chaski::checkpoint::hub {

std::optional<std::string> hash_file(const std::filesystem::path& /*path*/, HashKind /*kind*/,
                                     const std::string& /*label*/) {
  return std::nullopt;
}

}  // namespace chaski::checkpoint::hub

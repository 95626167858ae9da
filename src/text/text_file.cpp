#include "text/text_file.h"

#include <algorithm>

#include "base/error.h"
#include "base/files.h"
#include "text/utf8.h"

namespace chaski::text {

std::string read_text_file(const std::filesystem::path& path) {
  constexpr std::string_view kByteOrderMark = "\uFEFF";
  const std::string bytes = read_file(path);
  // UTF-16 without a mark is valid UTF-8, but for its zeros.
  const std::size_t bad =
      std::min(find_invalid_utf8(bytes).value_or(bytes.size()), bytes.find('\0'));
  if (bad < bytes.size()) {
    fail("{} is not UTF-8 text at byte {}; save it as UTF-8", path.string(), bad);
  }
  std::string text;
  for (auto i = bytes.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0; i < bytes.size();
       ++i) {
    if (bytes[i] == '\r' && bytes[i + 1] == '\n') continue;
    text += bytes[i] == '\r' ? '\n' : bytes[i];
  }
  return text;
}

}  // namespace chaski::text

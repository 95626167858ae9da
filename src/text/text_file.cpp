#include "text/text_file.h"

#include <algorithm>

#include "base/error.h"
#include "base/system/files.h"
#include "text/utf8.h"

namespace chaski::text {

std::string read_text_file(const std::filesystem::path& path) {
  constexpr std::string_view kByteOrderMark = "\uFEFF";
  std::string bytes = read_file(path);
  // UTF-16 without a mark is valid UTF-8, but for its zeros.
  const std::size_t bad =
      std::min(find_invalid_utf8(bytes).value_or(bytes.size()), bytes.find('\0'));
  if (bad < bytes.size()) {
    fail("{} is not UTF-8 text at byte {}; save it as UTF-8", path.string(), bad);
  }
  if (bytes.starts_with(kByteOrderMark)) bytes.erase(0, kByteOrderMark.size());
  if (bytes.find('\r') == std::string::npos) return bytes;
  return with_line_feeds(bytes);
}

std::string with_line_feeds(std::string_view text) {
  std::string plain;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (!text.substr(i).starts_with("\r\n")) plain += text[i] == '\r' ? '\n' : text[i];
  }
  return plain;
}

}  // namespace chaski::text

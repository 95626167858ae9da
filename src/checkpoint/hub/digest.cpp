#include "checkpoint/hub/digest.h"

#include <array>
#include <fstream>
#include <memory>
#include <vector>

#include <fmt/ranges.h>
#include <openssl/evp.h>

#include "base/error.h"
#include "base/progress.h"

namespace chaski::checkpoint::hub {

std::optional<std::string> hash_file(const std::filesystem::path& path, HashKind kind,
                                     const std::string& label) {
  constexpr std::size_t kChunkBytes = 1 << 20;
  const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> context(EVP_MD_CTX_new(),
                                                                   EVP_MD_CTX_free);
  const EVP_MD* algorithm = kind == HashKind::Sha256 ? EVP_sha256() : EVP_sha1();
  if (!context || EVP_DigestInit_ex(context.get(), algorithm, nullptr) != 1)
    fail("OpenSSL offers no SHA-1 or SHA-256 to check {} with; see its configuration", label);

  const std::uint64_t size = std::filesystem::file_size(path);
  if (kind == HashKind::GitBlob) {
    const std::string header = fmt::format("blob {}", size) + '\0';
    EVP_DigestUpdate(context.get(), header.data(), header.size());
  }
  Progress progress("checking " + label, size);
  std::ifstream file(path, std::ios::binary);
  std::vector<char> chunk(kChunkBytes);
  while (file.read(chunk.data(), kChunkBytes).gcount() > 0) {
    EVP_DigestUpdate(context.get(), chunk.data(), file.gcount());
    progress.add(file.gcount());
  }
  if (!file.eof()) fail("cannot read {}: {}", path.string(), last_system_error());

  std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
  unsigned length = 0;
  EVP_DigestFinal_ex(context.get(), digest.data(), &length);
  return fmt::format("{:02x}", fmt::join(digest.begin(), digest.begin() + length, ""));
}

}  // namespace chaski::checkpoint::hub

#include "checkpoint/pytorch/zip.h"

#include <array>

#include <unzip.h>

#include "base/error.h"
#include "checkpoint/container.h"

namespace chaski::checkpoint {

std::map<std::string, std::span<const std::byte>> stored_zip_entries(const MappedFile& file) {
  const std::unique_ptr<void, decltype(&unzClose)> zip(unzOpen64(file.path().c_str()), unzClose);
  if (!zip)
    fail("{} is incomplete: its archive has no end; download or copy it again",
         file.path().string());

  std::map<std::string, std::span<const std::byte>> entries;
  int status = unzGoToFirstFile(zip.get());
  for (; status == UNZ_OK; status = unzGoToNextFile(zip.get())) {
    unz_file_info64 info;
    std::array<char, 1024> name{};
    if (unzGetCurrentFileInfo64(zip.get(), &info, name.data(), name.size() - 1, nullptr, 0, nullptr,
                                0) != UNZ_OK ||
        unzOpenCurrentFile(zip.get()) != UNZ_OK) {
      break;
    }
    if (info.compression_method != 0) {
      fail("{} has been compressed; load it in PyTorch and save it again", file.path().string());
    }
    entries[name.data()] = slice(file, unzGetCurrentFileZStreamPos64(zip.get()), 0,
                                 info.uncompressed_size, name.data());
    unzCloseCurrentFile(zip.get());
  }
  if (status != UNZ_END_OF_LIST_OF_FILE)
    fail_damaged(file, "its archive's list of entries is malformed");
  return entries;
}

}  // namespace chaski::checkpoint

#include "base/system/mapped_file.h"

#include <chrono>
#include <csignal>
#include <fstream>
#include <string>
#include <thread>

#include <fmt/format.h>
#include <unistd.h>

#include "support/refusal.h"

namespace chaski {
namespace {

namespace fs = std::filesystem;
using testing::refuses_with;

constexpr std::size_t kSize = 1 << 18;

class Mapped : public ::testing::Test {
 protected:
  void SetUp() override {
    fs::create_directory(folder);
    std::ofstream(path) << std::string(kSize, 'a');
    // A file's times move in ticks of up to 10 ms.
    std::this_thread::sleep_for(std::chrono::milliseconds(25));
  }
  void TearDown() override { fs::remove_all(folder); }

  void overwrite() const { std::fstream(path, std::ios::in | std::ios::out) << 'b'; }

  const fs::path folder = fs::temp_directory_path() / fmt::format("chaski-mapped-{}", getpid());
  const fs::path path = folder / "weights";
};

TEST_F(Mapped, ACutFileReadsAsZerosAndIsReported) {
  const MappedFile file(path);
  fs::resize_file(path, 10);
  EXPECT_EQ(file.bytes().back(), std::byte{0});
  EXPECT_THAT([&] { file.check_unchanged(); }, refuses_with("weights was changed"));
}

TEST_F(Mapped, AWriteIsReportedEvenIfTheTimeIsPutBack) {
  const MappedFile first(path), second(path);
  const fs::file_time_type time = fs::last_write_time(path);
  overwrite();
  EXPECT_THAT([&] { first.check_unchanged(); }, refuses_with("was changed"));
  fs::last_write_time(path, time);
  EXPECT_THAT([&] { first.check_unchanged(); }, refuses_with("was changed"));
  EXPECT_THAT([&] { second.check_unchanged(); }, refuses_with("was changed"));
}

TEST_F(Mapped, NewNamesAndPermissionsAreNoChange) {
  const MappedFile file(path);
  fs::permissions(path, fs::perms::owner_read);
  file.check_unchanged();
  fs::create_hard_link(path, folder / "link");
  file.check_unchanged();
  std::ofstream(folder / "new") << 'b';
  fs::rename(folder / "new", path);
  file.check_unchanged();
  fs::remove(folder / "link");
  file.check_unchanged();
  EXPECT_EQ(file.bytes().back(), std::byte{'a'});
}

TEST_F(Mapped, AnyOtherBusErrorStillEndsTheProcess) {
  const MappedFile file(path);
  EXPECT_DEATH(std::raise(SIGBUS), "");
}

}  // namespace
}  // namespace chaski

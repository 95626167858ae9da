#include <filesystem>
#include <fstream>
#include <string>

#include <fmt/format.h>
#include <unistd.h>

#include "model/loading/stored_rows.h"
#include "model/lora/adapter.h"
#include "model/lora/stored_adapter.h"
#include "support/refusal.h"
#include "support/tiny_model.h"

namespace chaski::testing {
namespace {

namespace fs = std::filesystem;

/// A file of float16 weights, which is cut after it has been opened.
class CutFile : public ::testing::Test {
 protected:
  void SetUp() override {
    std::ofstream(path) << std::string(1 << 18, '\x11');
    file = std::make_shared<MappedFile>(path);
    fs::resize_file(path, 100);
  }
  void TearDown() override { fs::remove(path); }

  quant::Weights rows_of(int rows, int columns) const {
    return model::stored_rows({"F16", {rows, columns}, file->bytes(), file},
                              quant::format_of(FloatType::F16));
  }

  const fs::path path = fs::temp_directory_path() / fmt::format("chaski-cut-{}", getpid());
  std::shared_ptr<const MappedFile> file;
  model::Model model = tiny_model();
};

TEST_F(CutFile, FailsTheLoadOfAModel) {
  model.weights.embedding.segments = {rows_of(300, 256)};
  model.files = {file};
  EXPECT_THAT([&] { Engine(model, {.threads = 2}); }, refuses_with(path.string(), "was changed"));
}

TEST_F(CutFile, FailsTheLoadOfAnAdapter) {
  const model::StoredAdapter folder{
      .updates = {{"model.layers.0.self_attn.q_proj", {rows_of(16, 256), rows_of(256, 16), 1}}},
      .files = {file}};
  EXPECT_THAT([&] { adapter_for(model.spec, folder); }, refuses_with("was changed"));
}

}  // namespace
}  // namespace chaski::testing

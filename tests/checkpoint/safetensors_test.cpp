#include "checkpoint/checkpoint.h"
#include "checkpoint/container.h"
#include "support/checkpoint_writers.h"
#include "support/refusal.h"
#include "support/scratch_folder.h"

namespace chaski::checkpoint {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;
using ::testing::Key;
using testing::refuses_with;
using testing::safetensors_bytes;

constexpr std::string_view kLfsPointer =
    "version https://git-lfs.github.com/spec/v1\n"
    "oid sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef\n"
    "size 269060552\n";

std::string file_with(const std::string& name, const std::string& bytes = "1234") {
  return safetensors_bytes({{name, "U8", {std::ssize(bytes)}, bytes}});
}

class Safetensors : public ::testing::Test {
 protected:
  Safetensors() { folder.write("config.json", R"({"model_type": "llama", "eos_token_id": 2})"); }

  void write_three_shards() const {
    folder.write("model.safetensors.index.json", R"({"weight_map": {
        "a": "model-00001-of-00003.safetensors",
        "b": "model-00002-of-00003.safetensors",
        "c": "model-00003-of-00003.safetensors"}})");
    folder.write("model-00001-of-00003.safetensors", file_with("a"));
    folder.write("model-00002-of-00003.safetensors", file_with("b"));
    folder.write("model-00003-of-00003.safetensors", file_with("c"));
  }

  Checkpoint load(Need need = Need::Weights) const { return open(folder.path(), need); }
  auto loading() const {
    return [this] { load(); };
  }

  testing::ScratchFolder folder;
};

TEST_F(Safetensors, GivesTypesShapesAndBytes) {
  folder.write("model.safetensors", safetensors_bytes({{"matrix", "BF16", {2, 3}, "abcdefghijkl"},
                                                       {"none", "F16", {0, 5}, ""},
                                                       {"novel", "F4", {4}, "xy"},
                                                       {"scalar", "F32", {}, "wxyz"}}));
  const Checkpoint checkpoint = load();
  EXPECT_EQ(checkpoint.convention, Convention::HuggingFace);
  EXPECT_EQ(checkpoint.fields().require<std::string>("model_type"), "llama");
  ASSERT_THAT(checkpoint.tensors,
              ElementsAre(Key("matrix"), Key("none"), Key("novel"), Key("scalar")));
  const Tensor& matrix = checkpoint.tensors.at("matrix");
  EXPECT_EQ(matrix.type, "BF16");
  EXPECT_THAT(matrix.shape, ElementsAre(2, 3));
  EXPECT_EQ(text_of(matrix.bytes), "abcdefghijkl");
  EXPECT_EQ(text_of(checkpoint.tensors.at("scalar").bytes), "wxyz");
  EXPECT_EQ(text_of(checkpoint.tensors.at("novel").bytes), "");
}

TEST_F(Safetensors, AFileStandsForItsFolder) {
  const auto weights = folder.write("gptq-4bit.safetensors", file_with("a"));
  for (const auto& path : {weights, folder.path() / "config.json"}) {
    const Checkpoint checkpoint = open(path, Need::Weights);
    EXPECT_EQ(checkpoint.path, folder.path());
    EXPECT_THAT(checkpoint.tensors, ElementsAre(Key("a")));
  }
}

TEST_F(Safetensors, LesserNeedsAskForFewerFiles) {
  EXPECT_THAT(load(Need::Config).tensors, IsEmpty());
  EXPECT_THAT(loading(), refuses_with("no weights", "model.safetensors"));
  folder.write("pytorch_model.bin", "PK");
  EXPECT_THAT(loading(), refuses_with("incomplete", "pytorch_model.bin"));

  std::filesystem::remove(folder.path() / "config.json");
  EXPECT_THAT(load(Need::Tokenizer).fields().keys(), IsEmpty());
  EXPECT_THAT([&] { load(Need::Config); }, refuses_with("no config.json"));
  EXPECT_THAT([&] { open(folder.path() / "absent", Need::Config); },
              refuses_with("absent", "No such file"));
}

TEST_F(Safetensors, EndTokensJoinBothConfigs) {
  EXPECT_THAT(load(Need::Config).end_tokens(), ElementsAre(2));
  folder.write("generation_config.json", R"({"eos_token_id": [2, 128009, -1]})");
  EXPECT_THAT(load(Need::Config).end_tokens(), ElementsAre(2, 128009));
  folder.write("generation_config.json", R"({"eos_token_id": "2"})");
  EXPECT_THAT([&] { load(Need::Config).end_tokens(); },
              refuses_with("generation_config.json", "eos_token_id"));
}

TEST_F(Safetensors, JsonMayHaveAByteOrderMarkAndCrlf) {
  folder.write("config.json", "\xEF\xBB\xBF{\r\n\"eos_token_id\": 7\r\n}\r\n");
  folder.write("model.safetensors.index.json",
               "\xEF\xBB\xBF{\r\n\"weight_map\": {\"a\": \"x.safetensors\"}\r\n}\r\n");
  folder.write("x.safetensors", file_with("a"));
  EXPECT_THAT(load().end_tokens(), ElementsAre(7));
  EXPECT_THAT(load().tensors, ElementsAre(Key("a")));
}

TEST_F(Safetensors, NamesAMalformedConfig) {
  for (const char* text : {"", "[]", R"({"model_type": )"}) {
    folder.write("config.json", text);
    EXPECT_THAT(loading(), refuses_with("config.json")) << text;
  }
}

TEST_F(Safetensors, ReadsOnlyTheFilesInTheIndex) {
  write_three_shards();
  folder.write("consolidated.safetensors", file_with("other"));
  folder.write("model.safetensors", "never opened");
  EXPECT_THAT(load().tensors, ElementsAre(Key("a"), Key("b"), Key("c")));
}

TEST_F(Safetensors, TheIndexDecidesBetweenCopiesAndMayOmitTensors) {
  write_three_shards();
  folder.write("model-00001-of-00003.safetensors",
               safetensors_bytes(
                   {{"a", "U8", {1}, "1"}, {"a.scale", "U8", {1}, "2"}, {"b", "U8", {3}, "old"}}));
  const Checkpoint checkpoint = load();
  EXPECT_EQ(text_of(checkpoint.tensors.at("b").bytes), "1234");
  EXPECT_TRUE(checkpoint.tensors.contains("a.scale"));
}

TEST_F(Safetensors, NamesAnAbsentShard) {
  write_three_shards();
  std::filesystem::remove(folder.path() / "model-00002-of-00003.safetensors");
  EXPECT_THAT(loading(), refuses_with("model-00002-of-00003.safetensors", "missing"));
}

TEST_F(Safetensors, NamesATensorThatItsShardLacks) {
  write_three_shards();
  folder.write("model-00002-of-00003.safetensors", file_with("other"));
  EXPECT_THAT(loading(), refuses_with("model-00002-of-00003.safetensors", "lacks tensor b"));
}

TEST_F(Safetensors, ShardsNeedAnIndexThatStaysInTheFolder) {
  folder.write("model-00001-of-00002.safetensors", file_with("a"));
  EXPECT_THAT(loading(), refuses_with("no model.safetensors.index.json"));
  folder.write("model.safetensors.index.json", "{}");
  EXPECT_THAT(loading(), refuses_with("index.json", "weight_map"));
  folder.write("model.safetensors.index.json", R"({"weight_map": {"a": "../x.safetensors"}})");
  EXPECT_THAT(loading(), refuses_with("index.json", "not inside its folder"));
}

TEST_F(Safetensors, RecognisesGitLfsPointers) {
  for (const char* name : {"model.gguf", "model.safetensors", "config.json"}) {
    folder.write(name, kLfsPointer);
    EXPECT_THAT(loading(), refuses_with(name, "LFS pointer", "git lfs pull"));
  }
}

TEST_F(Safetensors, ACutFileIsIncomplete) {
  const std::string whole = file_with("a", std::string(3 << 20, 'x'));
  for (const std::size_t kept : {whole.size() - (1 << 20), whole.size() - 1, 20UL, 3UL}) {
    folder.write("model.safetensors", whole.substr(0, kept));
    EXPECT_THAT(loading(), refuses_with("model.safetensors", "incomplete")) << kept;
  }
}

TEST_F(Safetensors, RefusesHeadersThatContradictThemselves) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"([])", "not a JSON object"},
      {R"({"a": {"shape": [1], "data_offsets": [0, 4]}})", "dtype"},
      {R"({"a": {"dtype": "F32", "shape": [-1], "data_offsets": [0, 4]}})", "list of counts"},
      {R"({"a": {"dtype": "F32", "shape": [2], "data_offsets": [0, 4]}})", "needs 8"},
      {R"({"a": {"dtype": "F32", "shape": [1], "data_offsets": [4, 0]}})", "impossible offsets"},
      {R"({"a": {"dtype": "U8", "shape": [4294967296, 4294967296], "data_offsets": [0, 0]}})",
       "impossible shape"},
      {R"({"a": {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]},
           "b": {"dtype": "F32", "shape": [1], "data_offsets": [2, 6]}})",
       "overlap"},
  };
  for (const auto& [header, cause] : cases) {
    folder.write("model.safetensors", safetensors_bytes(header, "12345678"));
    EXPECT_THAT(loading(), refuses_with("model.safetensors", cause));
  }
  folder.write("model.safetensors", "<!DOCTYPE html><title>Sign in</title>");
  EXPECT_THAT(loading(), refuses_with("not a safetensors file"));
}

}  // namespace
}  // namespace chaski::checkpoint

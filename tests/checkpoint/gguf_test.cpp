#include "base/numbers.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/container.h"
#include "support/checkpoint_writers.h"
#include "support/refusal.h"
#include "support/scratch_folder.h"

namespace chaski::checkpoint {
namespace {

using ::testing::ElementsAre;
using testing::gguf_bytes;
using ::testing::IsEmpty;
using ::testing::Key;
using testing::refuses_with;

using Strings = std::vector<std::string>;

constexpr std::size_t kVersionAt = 4;
constexpr std::size_t kTensorCountAt = 8;

template <typename T>
std::string patched(std::string bytes, std::size_t at, T value) {
  store_unaligned(&bytes.at(at), value);
  return bytes;
}

class Gguf : public ::testing::Test {
 protected:
  Checkpoint load(const std::string& bytes, Need need = Need::Weights) const {
    return open(folder.write("model.gguf", bytes), need);
  }
  auto loading(const std::string& bytes) const {
    return [this, bytes] { load(bytes); };
  }

  std::filesystem::path write_part(int index, int tensors_in_all = 3) const {
    testing::GgufMetadata metadata = {{"split.no", static_cast<std::uint16_t>(index)},
                                      {"split.count", std::uint16_t{3}},
                                      {"split.tensors.count", tensors_in_all}};
    if (index == 0) metadata["general.architecture"] = "llama";
    return folder.write(fmt::format("m-0000{}-of-00003.gguf", index + 1),
                        gguf_bytes(metadata, {{fmt::format("t{}", index), "F32", {1}, "1234"}}));
  }

  testing::ScratchFolder folder;
};

TEST_F(Gguf, MetadataBecomesOneFlatObject) {
  const std::string bytes = gguf_bytes({{"a.flag", true},
                                        {"a.negative", -5},
                                        {"a.large", std::uint64_t{1} << 40},
                                        {"a.real", 0.25F},
                                        {"a.text", "llama"},
                                        {"a.numbers", std::vector{1, 2}},
                                        {"a.texts", Strings{"x", ""}}});
  for (const std::uint32_t version : {2, 3}) {
    const Checkpoint checkpoint = load(patched(bytes, kVersionAt, version), Need::Config);
    const Fields fields = checkpoint.fields();
    EXPECT_EQ(checkpoint.convention, Convention::Gguf);
    EXPECT_TRUE(fields.require<bool>("a.flag"));
    EXPECT_EQ(fields.require<int>("a.negative"), -5);
    EXPECT_EQ(fields.require<std::int64_t>("a.large"), std::int64_t{1} << 40);
    EXPECT_EQ(fields.require<double>("a.real"), 0.25);
    EXPECT_EQ(fields.require<std::string>("a.text"), "llama");
    EXPECT_THAT(fields.require<std::vector<int>>("a.numbers"), ElementsAre(1, 2));
    EXPECT_THAT(fields.require<Strings>("a.texts"), ElementsAre("x", ""));
  }
}

TEST_F(Gguf, TokensKeepTheirBytesAndOtherStringsBecomeUtf8) {
  const Checkpoint checkpoint =
      load(gguf_bytes({{"name\xFF", "caf\xE9!"}, {"tokens", Strings{"\xE9"}}}), Need::Tokenizer);
  EXPECT_EQ(checkpoint.fields().require<std::string>("name\uFFFD"), "caf\uFFFD!");
  EXPECT_THAT(checkpoint.fields().require<Strings>("tokens"), ElementsAre("\xE9"));
}

TEST_F(Gguf, GivesTypesShapesAndBytesAtAnyAlignment) {
  const std::string blocks(2 * 3 * 144, 'q');
  for (const std::uint32_t alignment : {8, 32, 4096}) {
    const Checkpoint checkpoint = load(
        gguf_bytes({{"general.alignment", alignment}}, {{"norm", "F16", {3}, "abcdef"},
                                                        {"novel", "137", {4}, "????"},
                                                        {"matrix", "Q4_K", {3, 512}, blocks}}));
    const Tensor& matrix = checkpoint.tensors.at("matrix");
    EXPECT_EQ(matrix.type, "Q4_K");
    EXPECT_THAT(matrix.shape, ElementsAre(3, 512));
    EXPECT_EQ(text_of(matrix.bytes), blocks);
    EXPECT_EQ(text_of(checkpoint.tensors.at("norm").bytes), "abcdef");
    EXPECT_EQ(checkpoint.tensors.at("novel").type, "ggml type 137");
    EXPECT_EQ(text_of(checkpoint.tensors.at("novel").bytes), "");
  }
}

TEST_F(Gguf, EndTokensIncludeThoseSpelledAsTheEndOfATurn) {
  const Checkpoint checkpoint = load(gguf_bytes({
      {"tokenizer.ggml.tokens", Strings{"</s>", "<|im_start|>", "<|eot_id|>", "<|end|>", "<eom>"}},
      {"tokenizer.ggml.token_type", std::vector{3, 3, 3, 1, 3}},
      {"tokenizer.ggml.eos_token_id", 0U},
      {"tokenizer.ggml.eot_token_id", 0xFFFFFFFFU},
      {"tokenizer.ggml.eom_token_id", 4U},
  }));
  EXPECT_THAT(checkpoint.end_tokens(), ElementsAre(0, 4, 2, 3));
}

TEST_F(Gguf, AFolderOpensIfItHoldsOneModel) {
  folder.write("config.json", R"({"model_type": "llama"})");
  folder.write("mmproj-f16.gguf", gguf_bytes({}));
  folder.write("._a.Q4_0.gguf", "attributes");
  const auto model = folder.write("a.Q4_0.gguf", gguf_bytes({}));
  EXPECT_EQ(open(folder.path(), Need::Weights).path, model);
  folder.write("a.Q8_0.gguf", gguf_bytes({}));
  EXPECT_THAT([&] { open(folder.path(), Need::Weights); },
              refuses_with("a.Q4_0.gguf, a.Q8_0.gguf"));
}

TEST_F(Gguf, AnyPartOpensTheWholeSplitModel) {
  const std::vector paths = {write_part(0), write_part(1), write_part(2), folder.path()};
  for (const auto& path : paths) {
    const Checkpoint checkpoint = open(path, Need::Weights);
    EXPECT_EQ(checkpoint.path, paths[0]);
    EXPECT_EQ(checkpoint.fields().require<std::string>("general.architecture"), "llama");
    EXPECT_THAT(checkpoint.tensors, ElementsAre(Key("t0"), Key("t1"), Key("t2")));
  }
}

TEST_F(Gguf, OnlyTheWeightsNeedEveryPart) {
  const auto first = write_part(0);
  write_part(2);
  EXPECT_THAT(open(first, Need::Config).tensors, IsEmpty());
  EXPECT_THAT([&] { open(first, Need::Weights); }, refuses_with("m-00002-of-00003", "missing"));
}

TEST_F(Gguf, RefusesPartsThatDoNotBelongTogether) {
  const auto first = write_part(0, 4);
  const auto second = write_part(1);
  const auto third = write_part(2);
  EXPECT_THAT([&] { open(first, Need::Weights); }, refuses_with("promises 4 tensors"));
  folder.write(second, read_file(third));
  EXPECT_THAT([&] { open(first, Need::Weights); }, refuses_with("m-00002-of", "part 3 of 3"));
  EXPECT_THAT(loading(read_file(first)), refuses_with("model.gguf", "part 1 of 3"));
}

TEST_F(Gguf, ACutFileIsIncomplete) {
  const std::string whole =
      gguf_bytes({{"key", "value"}}, {{"a", "I8", {3 << 20}, std::string(3 << 20, 'x')}});
  for (const std::size_t kept : {whole.size() - (1 << 20), whole.size() - 1, 60UL, 30UL, 2UL}) {
    EXPECT_THAT(loading(whole.substr(0, kept)), refuses_with("model.gguf", "incomplete")) << kept;
  }
}

TEST_F(Gguf, RefusesOtherFormatsAndVersions) {
  const std::string bytes = gguf_bytes({});
  EXPECT_THAT(loading("tjgg and so on"), refuses_with("model.gguf", "not a GGUF file"));
  EXPECT_THAT(loading(patched(bytes, kVersionAt, 1U)), refuses_with("version 1"));
  EXPECT_THAT(loading(patched(bytes, kVersionAt, 3U << 24)), refuses_with("big-endian"));
}

TEST_F(Gguf, RefusesHeadersThatContradictThemselves) {
  const testing::StoredTensor tensor = {"a", "F32", {1}, "1234"};
  EXPECT_THAT(loading(gguf_bytes({}, {tensor, tensor})), refuses_with("a appears twice"));
  EXPECT_THAT(loading(gguf_bytes({}, {{"a", "Q4_0", {2, 48}, ""}})), refuses_with("blocks of 32"));
  EXPECT_THAT(loading(gguf_bytes({}, {{"a", "F32", {1L << 32, 1L << 32}, ""}})),
              refuses_with("impossible shape"));
  EXPECT_THAT(loading(gguf_bytes({{"general.alignment", 0}}, {tensor})),
              refuses_with("power of two"));
}

TEST_F(Gguf, AWrongCountIsRefusedEvenIfItFitsInTheFile) {
  const auto path = folder.write("model.gguf", patched(gguf_bytes({}), kTensorCountAt, 1UL << 24));
  std::filesystem::resize_file(path, 1 << 25);
  EXPECT_THAT([&] { open(path, Need::Weights); }, refuses_with("impossibly many"));
}

}  // namespace
}  // namespace chaski::checkpoint

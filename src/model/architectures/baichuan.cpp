#include "base/error.h"
#include "checkpoint/vocabulary.h"
#include "model/architectures/families.h"
#include "model/architectures/own_code.h"

// No published key tells the 13B models, which have ALiBi, from the 7B; nor version 2, which scales
// its head's rows to length 1, from version 1.
namespace chaski::model {
namespace {

constexpr int kHiddenOf7B = 4096;
constexpr int kHiddenOf13B = 5120;
constexpr int kLayersOf13B = 40;
constexpr int kVocabularyOfVersion2 = 125696;
constexpr TokenId kUserToken = 195;

/// Fine-tuning and pruning keep the width, so it decides before `otherwise`.
bool has_alibi(const ModelSpec& spec, bool otherwise) {
  return spec.hidden == kHiddenOf13B || (spec.hidden != kHiddenOf7B && otherwise);
}

ModelSpec read_baichuan(const Fields& config) {
  ModelSpec spec = read_llama_keys(config, {.context = 4096});
  // Only the 7B's config class has `max_position_embeddings`.
  if (config.get("alibi", has_alibi(spec, !config.has("max_position_embeddings"))))
    spec.use_alibi();
  return spec;
}

std::string user_token_of(const checkpoint::Checkpoint& checkpoint) {
  try {
    const std::optional<tokenizer::Tokenizer> tokenizer = checkpoint::find_tokenizer(checkpoint);
    if (!tokenizer || tokenizer->size() <= kUserToken) return "";
    return std::string(tokenizer->spelling(kUserToken));
  } catch (const Error&) {
    return "";  // --tokenizer may replace one that cannot be read
  }
}

std::optional<bool> is_version_2(const checkpoint::Checkpoint& checkpoint, const ModelSpec& spec) {
  const std::string code = text_beside(checkpoint, "modeling_baichuan.py");
  if (holds(code, "NormHead(")) return true;
  if (holds(code, "lm_head = ")) return false;

  const std::string user = user_token_of(checkpoint);
  if (user == "<reserved_106>") return true;
  if (user == "<reserved_102>") return false;

  const Fields config = checkpoint.fields();
  const std::string repositories = maker_repositories(config, "baichuan-inc");
  if (!repositories.empty()) return holds(repositories, "/baichuan2");
  if (config.mentions("z_loss_weight")) return true;
  // Version 1 of the 7B alone spells its classes with a capital C.
  const std::string classes = mapped_classes(config);
  if (holds(classes, ".BaiChuan")) return false;
  if (holds(classes, ".Baichuan") && spec.layers[0].attention.alibi == 0) return true;

  // Version 2's tokenizer does not fit a smaller head. A larger one may be either, extended.
  if (spec.vocabulary > kVocabularyOfVersion2) return std::nullopt;
  return spec.vocabulary == kVocabularyOfVersion2;
}

void identify_baichuan(const checkpoint::Checkpoint& checkpoint, ModelSpec& spec) {
  // llama.cpp's converter leaves the head as it finds it, so GGUF needs the same evidence.
  const char* key =
      checkpoint.convention == checkpoint::Convention::Gguf ? "chaski.norm_head" : "norm_head";
  std::optional<bool> norm_head = checkpoint.fields().find<bool>(key);
  if (!norm_head) norm_head = is_version_2(checkpoint, spec);
  if (!norm_head) {
    fail(
        "{}: nothing tells Baichuan2, which normalises its head, from Baichuan 1; add "
        "--hf-overrides '{{\"{}\": true}}' for Baichuan2, or false for Baichuan 1",
        checkpoint.path.string(), key);
  }
  spec.norm_head = *norm_head;
}

TensorNames baichuan_names(const ModelSpec& /*spec*/) {
  return {.qkv = "self_attn.W_pack"};
}

void imply_baichuan(ModelSpec& spec) {
  if (has_alibi(spec, spec.layer_count() == kLayersOf13B)) spec.use_alibi();
}

}  // namespace

Architecture baichuan() {
  return {.model_types = {"baichuan"},
          .read_config = read_baichuan,
          .names = baichuan_names,
          .gguf = {.name = "baichuan", .rope_pairs = true, .imply = imply_baichuan},
          .identify_variant = identify_baichuan};
}

}  // namespace chaski::model

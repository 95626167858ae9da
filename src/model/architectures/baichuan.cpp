#include "model/architectures/families.h"

// No key tells the 13B models, which have ALiBi, from the 7B; nor version 2 from version 1.
namespace chaski::model {
namespace {

constexpr int kHiddenOf7B = 4096;
constexpr int kHiddenOf13B = 5120;
constexpr int kLayersOf13B = 40;
constexpr int kVocabularyOfVersion2 = 125696;

ModelSpec read_baichuan(const Fields& config) {
  ModelSpec spec = read_llama_keys(config, {.context = 4096});
  if (spec.hidden == kHiddenOf13B ||
      (spec.hidden != kHiddenOf7B && !config.has("max_position_embeddings")))
    spec.use_alibi();
  return spec;
}

TensorNames baichuan_names(const ModelSpec& spec) {
  return {.qkv = "self_attn.W_pack", .unit_head = spec.vocabulary == kVocabularyOfVersion2};
}

void imply_baichuan(ModelSpec& spec) {
  if (spec.layers == kLayersOf13B) spec.use_alibi();
}

}  // namespace

Architecture baichuan() {
  return {{"baichuan"},
          read_baichuan,
          baichuan_names,
          {.name = "baichuan", .rope_pairs = true, .imply = imply_baichuan}};
}

}  // namespace chaski::model

#include "base/error.h"
#include "model/architectures/families.h"

// BERT, and the RoBERTas, which differ in their first position and their classifier.
namespace chaski::model {
namespace {

void imply_bert(ModelSpec& spec) {
  for (LayerSpec& layer : spec.layers) {
    layer.attention.is_causal = false;
    layer.mlp.activation = ops::Activation::Gelu;
    layer.mlp.gated = false;
    layer.wiring.post_norm = true;
  }
  spec.layer_norm = true;
  spec.first_position_row = 0;
}

ops::Activation read_activation(const Fields& config) {
  const auto name = config.get<std::string>("hidden_act", "gelu");
  if (name == "gelu") return ops::Activation::Gelu;
  if (name == "gelu_new" || name == "gelu_pytorch_tanh") return ops::Activation::TanhGelu;
  if (name == "silu" || name == "swish") return ops::Activation::Silu;
  refuse_key(config, "hidden_act");
}

ModelSpec read_bert(const Fields& config) {
  refuse_if_set(config, {"add_cross_attention is_decoder lora_adaptations"});
  if (config.get<std::string>("position_embedding_type", "absolute") != "absolute")
    refuse_key(config, "position_embedding_type");
  ModelSpec spec;
  spec.hidden = read_size(config, "hidden_size", 768);
  const int heads = read_size(config, "num_attention_heads", 12);
  if (spec.hidden % heads != 0)
    fail("{}: {} heads cannot share a hidden size of {}", config.source(), heads, spec.hidden);
  spec.layers.assign(
      read_layer_count(config, {"num_hidden_layers"}, 12),
      {{{heads, heads, spec.hidden / heads}}, {read_size(config, "intermediate_size", 3072)}});
  spec.vocabulary = read_size(config, "vocab_size", 30522);
  spec.declared_context = read_size(config, "max_position_embeddings", 512);
  spec.token_types = read_size(config, "type_vocab_size", 2);
  spec.norm_epsilon = static_cast<float>(config.get("layer_norm_eps", 1e-12));
  spec.use_biases(true, true, true);
  imply_bert(spec);
  for (LayerSpec& layer : spec.layers) layer.mlp.activation = read_activation(config);
  return spec;
}

/// Its positions start after the id of the padding token.
ModelSpec read_roberta(const Fields& config) {
  ModelSpec spec = read_bert(config);
  const int padding = config.get("pad_token_id", 1);
  if (padding < 0 || padding >= spec.declared_context - 1) refuse_key(config, "pad_token_id");
  spec.first_position_row = padding + 1;
  spec.declared_context -= padding + 1;
  return spec;
}

TensorNames bert_names(const ModelSpec& /*spec*/) {
  return {.root = "bert.",
          .embedding = "embeddings.word_embeddings",
          .embedding_norm = "embeddings.LayerNorm",
          .position_embedding = "embeddings.position_embeddings",
          .type_embedding = "embeddings.token_type_embeddings",
          .layers = "encoder.layer",
          .head = "cls",
          .pooler = "pooler.dense",
          .classifier = "classifier",
          .query = "attention.self.query",
          .key = "attention.self.key",
          .value = "attention.self.value",
          .attention_output = "attention.output.dense",
          .mlp_norm = "attention.output.LayerNorm",
          .up = "intermediate.dense",
          .down = "output.dense",
          .mlp_output_norm = "output.LayerNorm"};
}

TensorNames roberta_names(const ModelSpec& spec) {
  TensorNames names = bert_names(spec);
  names.root = "roberta.";
  names.head = "lm_head";
  names.pooler = "classifier.dense";
  names.classifier = "classifier.out_proj";
  return names;
}

constexpr GgufForm kBertGguf{.name = "bert", .imply = imply_bert, .mlp_norm = "attn_output_norm"};

}  // namespace

Architecture bert() {
  return {{"bert"}, read_bert, bert_names, kBertGguf};
}

Architecture xlm_roberta() {
  return {{"xlm-roberta", "roberta", "camembert"}, read_roberta, roberta_names, kBertGguf};
}

}  // namespace chaski::model

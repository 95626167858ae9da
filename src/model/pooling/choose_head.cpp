#include "model/pooling/choose_head.h"

#include <algorithm>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/log.h"
#include "base/strings.h"
#include "model/config/architecture.h"
#include "model/pooling/sentence_files.h"

namespace chaski::model {
namespace {

using checkpoint::Checkpoint;
using Mode = PoolingSpec::Mode;
using Source = DenseSpec::Source;

// From Qwen3-Reranker's model card.
constexpr std::string_view kQwenInstruction =
    "Given a web search query, retrieve relevant passages that answer the query";
constexpr std::string_view kQwenPairTemplate =
    "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query and "
    "the Instruct provided. Note that the answer can only be \"yes\" or \"no\".<|im_end|>\n"
    "<|im_start|>user\n<Instruct>: {instruction}\n<Query>: {query}\n<Document>: "
    "{document}<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n";

/// The values of GGUF's `pooling_type`.
enum class GgufPooling { None, Mean, First, Last, Rank };

/// What a checkpoint says of its own head.
struct Evidence {
  SentenceFiles files;
  std::vector<std::string> labels;       ///< of a classifier, if it has one
  std::vector<std::string> label_words;  ///< for "yes" and "no", if a language head gives the score

  bool is_reranker() const {
    return files.is_cross_encoder || !files.label_tokens.empty() || !labels.empty() ||
           !label_words.empty();
  }
};

Evidence read_gguf(const Checkpoint& checkpoint, const ModelSpec& spec) {
  const Fields metadata = checkpoint.fields();
  const std::string prefix = fmt::format("{}.", architecture_of(checkpoint).gguf.name);
  const int number = metadata.get(prefix + "pooling_type", 0);
  if (number > static_cast<int>(GgufPooling::Rank)) refuse_key(metadata, prefix + "pooling_type");
  const auto type = static_cast<GgufPooling>(std::max(number, 0));
  // GGUF does not say whether vectors are normalised, and llama.cpp's are.
  Evidence evidence{.files = {.normalizes = true}};
  if (type == GgufPooling::Mean) evidence.files.mode = Mode::Mean;
  if (type == GgufPooling::First) evidence.files.mode = Mode::First;
  if (type == GgufPooling::Last) evidence.files.mode = Mode::Last;
  if (checkpoint.tensors.contains("cls.output.weight") &&
      (spec.is_encoder() || type == GgufPooling::Rank)) {
    evidence.labels =
        metadata.get<std::vector<std::string>>(prefix + "classifier.output_labels", {"score"});
  }
  evidence.files.text.pair_template =
      metadata.get<std::string>("tokenizer.chat_template.rerank", "");
  return evidence;
}

std::vector<std::string> labels_of(const Fields& config) {
  if (const std::optional<Fields> labels = config.child("id2label")) return labels->keys();
  return std::vector<std::string>(read_size(config, "num_labels", 2));
}

Evidence read_folder(const Checkpoint& checkpoint, const ModelSpec& spec, const std::string& name) {
  const Fields config = checkpoint.fields();
  Evidence evidence{read_sentence_files(checkpoint.path, spec.hidden)};
  // vLLM's key, which lists "no" first.
  evidence.label_words = config.get<std::vector<std::string>>("classifier_from_token", {});
  std::ranges::reverse(evidence.label_words);
  const auto classes = config.get<std::vector<std::string>>("architectures", {});
  const bool classifies = !classes.empty() && classes[0].ends_with("ForSequenceClassification");
  if (classifies && (evidence.label_words.empty() || checkpoint.tensors.contains("score.weight"))) {
    evidence.labels = labels_of(config);
    evidence.label_words.clear();
  }
  // Nothing in the first files of Qwen3-Reranker tells it from a chat model.
  if (!evidence.is_reranker() && to_lower(name).find("qwen3-reranker") != std::string::npos)
    evidence.label_words = {"yes", "no"};

  std::optional<std::string>& activation = evidence.files.score_activation;
  if (const auto own = config.child("sentence_transformers"); own && !activation)
    activation = own->find<std::string>("activation_fn");
  if (!activation) activation = config.find<std::string>("sbert_ce_default_activation_function");
  return evidence;
}

Task task_for(const ModelOptions& options, const Evidence& evidence, const ModelSpec& spec) {
  const bool has_vectors = evidence.files.mode && !evidence.files.is_cross_encoder;
  if (options.task == "embed") return Task::Embed;
  // An embedding model scores by the cosine.
  if (has_vectors) return Task::Embed;
  if (evidence.is_reranker()) return Task::Score;
  if (spec.is_encoder()) return Task::Embed;
  if (options.task == "score" || options.pooling == "rank") return Task::Score;
  return options.task == "pooling" || options.pooling != "auto" ? Task::Embed : Task::Generate;
}

PoolingSpec embedding_head(const Checkpoint& checkpoint, const ModelOptions& options,
                           const SentenceFiles& files, const ModelSpec& spec) {
  // The defaults are sentence-transformers' for an encoder, and vLLM's for a decoder.
  PoolingSpec head{Task::Embed, spec.is_encoder() ? Mode::Mean : Mode::Last};
  head.uses_activation = files.normalizes || (!files.mode && !spec.is_encoder());
  if (!files.is_cross_encoder) head.dense = files.dense;
  if (options.pooling == "rank")
    fail("{} has no classifier, so --pooling rank cannot be used", checkpoint.path.string());
  if (options.pooling != "auto") {
    head.mode = options.pooling == "mean"  ? Mode::Mean
                : options.pooling == "cls" ? Mode::First
                                           : Mode::Last;
  } else if (files.mode) {
    head.mode = *files.mode;
  } else {
    log_warning("{} does not say how it pools, so a vector is {}; see --pooling",
                checkpoint.path.string(),
                spec.is_encoder() ? "the mean of its tokens" : "its last token's");
  }
  return head;
}

std::vector<DenseSpec> classifier_of(const Checkpoint& checkpoint,
                                     const std::vector<std::string>& labels,
                                     const ModelSpec& spec) {
  const std::string place = checkpoint.path.string();
  DenseSpec classifier{spec.hidden, 1, spec.is_encoder(), std::nullopt, Source::Classifier};
  if (!spec.is_encoder() && labels == std::vector<std::string>{"yes", "no"}) {
    classifier.label_rows = {0, 1};
  } else if (labels.size() != 1) {
    fail(
        "{} is a classifier with {} labels, but a reranker has one; --task embed gives its vectors",
        place, labels.size());
  }
  if (!spec.is_encoder()) return {classifier};
  if (checkpoint.convention == checkpoint::Convention::Gguf &&
      (!checkpoint.tensors.contains("cls.weight") || spec.token_types == 0)) {
    fail(
        "{} lacks the layer before its classifier, which llama.cpp's converter drops from a BERT, "
        "so its scores would be wrong; use the model's safetensors",
        place);
  }
  return {{spec.hidden, spec.hidden, true, ops::Activation::Tanh, Source::Pooler}, classifier};
}

/// The logit of "yes", less that of "no".
DenseSpec label_difference(const Checkpoint& checkpoint, const Evidence& evidence,
                           const tokenizer::Tokenizer* tokenizer, const ModelSpec& spec) {
  const std::string place = checkpoint.path.string();
  if (spec.is_encoder() || spec.logit_softcap != 0 || spec.logit_scale != 1 || spec.norm_head)
    fail("{}: a {} model cannot score by the logits of two tokens", place, spec.architecture);
  std::vector rows = evidence.files.label_tokens;
  const std::vector<std::string> usual = {"yes", "no"};
  for (const std::string& word : evidence.label_words.empty() ? usual : evidence.label_words) {
    if (!evidence.files.label_tokens.empty()) break;
    const std::optional<TokenId> token =
        tokenizer != nullptr ? tokenizer->find(word) : std::nullopt;
    if (!token) fail("{} scores by the token \"{:.40}\", which its tokenizer lacks", place, word);
    rows.push_back(*token);
  }
  const auto is_token = [&](int row) { return row >= 0 && row < spec.vocabulary; };
  if (rows.size() > 2 || !std::ranges::all_of(rows, is_token))
    fail("{} should score by one or two tokens of its vocabulary", place);
  return {spec.hidden, 1, false, std::nullopt, Source::LanguageHead, "", rows};
}

PoolingSpec scoring_head(const Checkpoint& checkpoint, const Evidence& evidence,
                         const tokenizer::Tokenizer* tokenizer, const ModelSpec& spec) {
  const SentenceFiles& files = evidence.files;
  PoolingSpec head{Task::Score, files.mode.value_or(spec.is_encoder() ? Mode::First : Mode::Last)};
  if (files.mode) {
    head.dense = files.dense;
  } else if (!evidence.labels.empty()) {
    head.dense = classifier_of(checkpoint, evidence.labels, spec);
  } else {
    head.dense = {label_difference(checkpoint, evidence, tokenizer, spec)};
  }
  const std::string place = checkpoint.path.string();
  const auto activation = activation_named(files.score_activation.value_or("Sigmoid"), place);
  if (head.outputs(spec.hidden) != 1 || (activation && activation != ops::Activation::Sigmoid))
    fail("{}: a reranker should end in one score, with a sigmoid or no activation", place);
  head.uses_activation = activation.has_value();
  return head;
}

/// A decoder that judges a pair must be asked to.
void choose_pair_template(const Checkpoint& checkpoint, const PoolingSpec& head,
                          const ModelSpec& spec, PoolingTextFormat& text) {
  if (text.uses_chat_template) return;
  const bool is_qwens = text.pair_template.empty()
                            ? spec.architecture == "qwen3"
                            : text.pair_template.find(kQwenInstruction) != std::string::npos;
  if (is_qwens) {
    text.pair_template = kQwenPairTemplate;
    if (text.default_prompt.empty()) text.default_prompt = kQwenInstruction;
  } else if (text.pair_template.empty() && head.dense[0].source == Source::LanguageHead) {
    fail("{} does not say how to write a query and a document for it, so it cannot rerank",
         checkpoint.path.string());
  }
}

/// Where sentence-transformers' files name no length, it takes the tokenizer's.
std::optional<int> tokenizer_length(const Checkpoint& checkpoint) {
  const std::filesystem::path path = checkpoint.path / "tokenizer_config.json";
  if (std::error_code no_folder; !std::filesystem::exists(path, no_folder)) return std::nullopt;
  const Json config = read_json(path);
  const double length = Fields(config, path).get("model_max_length", 0.0);
  return length >= 2 && length <= kMaxSize ? std::optional(static_cast<int>(length)) : std::nullopt;
}

}  // namespace

void check_task_names(const ModelOptions& options) {
  check_choice("--task", options.task, {"auto", "generate", "embed", "score", "pooling"});
  check_choice("--pooling", options.pooling, {"auto", "mean", "cls", "last", "rank"});
  if (options.task == "generate" && options.pooling != "auto")
    fail("--pooling is for embedding, not for --task generate");
}

void choose_head(const Checkpoint& checkpoint, const tokenizer::Tokenizer* tokenizer,
                 Model& model) {
  ModelSpec& spec = model.spec;
  const ModelOptions& options = model.options;
  if (options.task == "generate") {
    if (!spec.is_encoder()) return;
    fail("{} is an encoder, which writes no text; it can embed or rerank, as with chaski embed",
         options.model);
  }
  Evidence evidence = checkpoint.convention == checkpoint::Convention::Gguf
                          ? read_gguf(checkpoint, spec)
                          : read_folder(checkpoint, spec, options.model);
  const Task task = task_for(options, evidence, spec);
  if (task == Task::Generate) return;
  if (task == Task::Score && options.pooling != "auto" && options.pooling != "rank")
    fail("{} is a reranker, which pools as it was trained to; leave out --pooling", options.model);

  PoolingSpec head = task == Task::Embed ? embedding_head(checkpoint, options, evidence.files, spec)
                                         : scoring_head(checkpoint, evidence, tokenizer, spec);
  head.trained_length =
      evidence.files.max_length ? evidence.files.max_length : tokenizer_length(checkpoint);
  if (task == Task::Score) choose_pair_template(checkpoint, head, spec, evidence.files.text);
  spec.pooling = std::move(head);
  model.pooling_text = std::move(evidence.files.text);
}

}  // namespace chaski::model

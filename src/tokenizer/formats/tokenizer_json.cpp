#include <algorithm>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "tokenizer/byte_spelling.h"
#include "tokenizer/formats/encoder_steps.h"
#include "tokenizer/formats/readers.h"

namespace chaski::tokenizer {
namespace {

class Reader {
 public:
  explicit Reader(const std::string& source) : source_(source), definition_(source) {}

  Tokenizer::Definition read(const Json& root) && {
    read_model(root.at("model"));
    for_each_step(root, "normalizer", "normalizers", &Reader::add_normalizer);
    for_each_step(root, "pre_tokenizer", "pretokenizers", &Reader::add_pre_tokenizer);
    if (definition_.pre_tokenizer.steps.size() > PreTokenizer::kMaxSteps) {
      fail("{} has more than {} pre-tokenizers", source_, PreTokenizer::kMaxSteps);
    }
    for (const Json& token : root.value("added_tokens", Json::array())) {
      definition_.add_token(read_added_token(Fields(token, source_), false));
    }
    for_each_step(root, "post_processor", "processors", &Reader::add_post_processor);
    for_each_step(root, "decoder", "decoders", &Reader::add_decoder);
    if (!Fields(root, source_).has("decoder")) {
      definition_.decoder.space_before_each = definition_.decoder.strips_leading_space = true;
    }
    return std::move(definition_);
  }

 private:
  using Add = void (Reader::*)(const std::string& type, const Json& step);

  void for_each_step(const Json& root, const char* key, const char* list, Add add) {
    if (Fields(root, source_).has(key)) flatten(root.at(key), list, add);
  }

  void flatten(const Json& step, const char* list, Add add) {
    const std::string type = step.at("type");
    if (type != "Sequence") return (this->*add)(type, step);
    for (const Json& inner : step.at(list)) flatten(inner, list, add);
  }

  [[noreturn]] void refuse(std::string_view part, std::string_view type) const {
    fail("{}: the {} \"{:.60}\" is not supported", source_, part, type);
  }

  void read_model(const Json& model) {
    const Fields fields(model, source_);
    // The oldest files name no type.
    const char* usual = fields.has("unk_id")                     ? "Unigram"
                        : fields.has("max_input_chars_per_word") ? "WordPiece"
                                                                 : "BPE";
    const std::string type = fields.get<std::string>("type", usual);
    if (type == "Unigram") return read_unigram(model, fields);
    if (type != "BPE" && type != "WordPiece") refuse("tokenizer model", type);
    for (const auto& [spelling, id] : model.at("vocab").get_ref<const Json::object_t&>()) {
      definition_.vocabulary.set(id.get<std::int64_t>(), {.spelling = spelling, .mergeable = true});
    }
    type == "BPE" ? read_bpe(model, fields) : read_word_piece(fields);
  }

  void read_word_piece(const Fields& fields) {
    const auto unknown = definition_.vocabulary.find(fields.get<std::string>("unk_token", "[UNK]"));
    if (!unknown) fail("{}: its unk_token is not in its vocabulary", source_);
    use_word_piece(fields.get<std::string>("continuing_subword_prefix", "##"), *unknown,
                   std::max(0, fields.get("max_input_chars_per_word", 100)), definition_);
  }

  void read_unigram(const Json& model, const Fields& fields) {
    for (const Json& piece : model.at("vocab")) {
      definition_.vocabulary.set(
          definition_.vocabulary.size(),
          {.spelling = string_of(piece.at(0)), .score = piece.at(1), .mergeable = true});
    }
    use_unigram(fields.require<int>("unk_id"), fields.get("byte_fallback", false), definition_);
  }

  void read_bpe(const Json& model, const Fields& fields) {
    for (const char* key : {"continuing_subword_prefix", "end_of_word_suffix"}) {
      if (!fields.get<std::string>(key, "").empty()) refuse("BPE option", key);
    }
    BpeRules& rules = definition_.bpe;
    const Json& merges = model.at("merges");
    rules.merges.emplace(merges.size());
    for (const Json& merge : merges) {
      if (merge.is_string()) {
        rules.merges->add(string_of(merge), definition_.vocabulary);
      } else {
        rules.merges->add(string_of(merge.at(0)), string_of(merge.at(1)), definition_.vocabulary);
      }
    }
    rules.ignore_merges = fields.get("ignore_merges", false);
    rules.byte_fallback = fields.get("byte_fallback", false);
    rules.fuse_unknown = fields.get("fuse_unk", false);
    rules.unknown = definition_.vocabulary.find(fields.get<std::string>("unk_token", ""));
  }

  void add_normalizer(const std::string& type, const Json& step) {
    static const std::map<std::string, UnicodeForm> forms = {{"NFC", UnicodeForm::Nfc},
                                                             {"NFD", UnicodeForm::Nfd},
                                                             {"NFKC", UnicodeForm::Nfkc},
                                                             {"NFKD", UnicodeForm::Nfkd}};
    auto& steps = definition_.normalizer.steps;
    if (forms.contains(type)) {
      steps.emplace_back(forms.at(type));
    } else if (type == "Prepend") {
      steps.emplace_back(Prepend{step.at("prepend")});
    } else if (type == "Replace") {
      steps.emplace_back(text::Replace{pattern_of(step), step.at("content")});
    } else if (type == "Lowercase") {
      steps.emplace_back(Lowercase{});
    } else if (type == "StripAccents") {
      add_replacement(R"(\p{M})", "");
    } else if (type == "Strip") {
      if (step.value("strip_left", true)) add_replacement(R"(\A\s+)", "");
      if (step.value("strip_right", true)) add_replacement(R"((?<!\s)\s++\z)", "");
    } else if (type == "Precompiled") {
      const auto digits = Fields(step, source_).get<std::string>("precompiled_charsmap", "");
      steps.emplace_back(CharacterMap(from_base64(digits), source_));
    } else if (type == "BertNormalizer") {
      const Fields options(step, source_);
      add_bert_normalizer(
          {options.get("clean_text", true), options.get("handle_chinese_chars", true),
           options.get("lowercase", true), options.find<bool>("strip_accents")},
          definition_.normalizer);
    } else {
      refuse("normalizer", type);
    }
  }

  void add_replacement(std::string_view expression, const char* replacement) {
    definition_.normalizer.steps.emplace_back(
        text::Replace{text::Pattern::regex(expression), replacement});
  }

  void add_pre_tokenizer(const std::string& type, const Json& step) {
    using enum Split::Behavior;
    auto& steps = definition_.pre_tokenizer.steps;
    if (type == "Split") {
      steps.emplace_back(Split{pattern_of(step), behavior_of(step), step.value("invert", false)});
    } else if (type == "Digits") {
      const bool individual = step.value("individual_digits", false);
      steps.emplace_back(
          Split{text::Pattern::regex(R"(\p{N})"), individual ? Isolated : Contiguous});
    } else if (type == "Punctuation") {
      steps.emplace_back(Split{text::Pattern::regex(kPunctuation), behavior_of(step)});
    } else if (type == "WhitespaceSplit") {
      steps.emplace_back(Split{text::Pattern::regex(R"(\s)"), Removed});
    } else if (type == "BertPreTokenizer") {
      add_bert_splits(definition_.pre_tokenizer);
    } else if (type == "ByteLevel") {
      if (step.value("add_prefix_space", true)) steps.emplace_back(EnsurePrefix{" "});
      if (step.value("use_regex", true))
        steps.emplace_back(Split{text::Pattern::regex(kGpt2Pattern)});
      steps.emplace_back(ToByteLevel{});
    } else if (type == "Metaspace") {
      const std::string marker = step.at("replacement");
      const std::string scheme = prepend_scheme_of(step);
      steps.emplace_back(text::Replace{text::Pattern::literal(" "), marker});
      if (scheme != "never") steps.emplace_back(EnsurePrefix{marker, scheme == "first"});
      if (step.value("split", true)) steps.emplace_back(Split{literal(marker), MergedWithNext});
    } else {
      refuse("pre-tokenizer", type);
    }
  }

  void add_post_processor(const std::string& type, const Json& step) {
    if (type == "ByteLevel") return;  // it changes offsets only
    if (type == "BertProcessing" || type == "RobertaProcessing") {
      const TokenId separator = step.at("sep").at(1);
      definition_.prefix.push_back(step.at("cls").at(1));
      definition_.types_second_text = type == "BertProcessing";
      definition_.between_texts.assign(type == "BertProcessing" ? 1 : 2, separator);
      return definition_.suffix.push_back(separator);
    }
    if (type != "TemplateProcessing") refuse("post-processor", type);
    const auto append = [&](const Json& item, std::vector<TokenId>& tokens) {
      const std::string name = item.at("SpecialToken").at("id");
      for (const Json& id : step.at("special_tokens").at(name).at("ids")) tokens.push_back(id);
    };
    for (int texts = 0; const Json& item : step.at("single")) {
      if (item.contains("Sequence")) {
        ++texts;
      } else {
        append(item, texts == 0 ? definition_.prefix : definition_.suffix);
      }
    }
    for (int texts = 0; const Json& item : step.value("pair", Json::array())) {
      if (item.contains("Sequence")) {
        ++texts;
        definition_.types_second_text = item.at("Sequence").value("type_id", 0) == 1;
      } else if (texts == 1) {
        append(item, definition_.between_texts);
      }
    }
  }

  void add_decoder(const std::string& type, const Json& step) {
    TokenDecoder& decoder = definition_.decoder;
    if (type == "ByteLevel") {
      decoder.byte_level = true;
    } else if (type == "ByteFallback") {
      decoder.byte_tokens = true;
    } else if (type == "Replace" && step.at("pattern").contains("String")) {
      decoder.replacements.push_back({pattern_of(step), step.at("content")});
    } else if (type == "Metaspace") {
      decoder.replacements.push_back({literal(step.at("replacement")), " "});
      decoder.strips_leading_space = prepend_scheme_of(step) != "never";
    } else if (type == "Strip" && step.at("content") == " " && step.at("start") <= 1 &&
               step.at("stop") == 0) {
      decoder.strips_leading_space = step.at("start") == 1;
    } else if (type == "WordPiece") {
      add_word_piece_decoder(step.value("prefix", "##"), step.value("cleanup", true), decoder);
    } else if (type != "Fuse") {
      refuse("decoder", type);
    }
  }

  static const std::string& string_of(const Json& value) {
    return value.get_ref<const std::string&>();
  }

  static std::string prepend_scheme_of(const Json& step) {
    return step.value("add_prefix_space", true) ? step.value("prepend_scheme", "always") : "never";
  }

  text::Pattern literal(const std::string& text) const {
    if (text.empty()) fail("{} has an empty pattern", source_);
    return text::Pattern::literal(text);
  }

  text::Pattern pattern_of(const Json& step) const {
    const Json& pattern = step.at("pattern");
    if (pattern.contains("String")) return literal(pattern.at("String"));
    return text::Pattern::regex(string_of(pattern.at("Regex")), source_);
  }

  Split::Behavior behavior_of(const Json& step) const {
    using enum Split::Behavior;
    static const std::map<std::string, Split::Behavior> behaviors = {
        {"Isolated", Isolated},
        {"Removed", Removed},
        {"Contiguous", Contiguous},
        {"MergedWithPrevious", MergedWithPrevious},
        {"MergedWithNext", MergedWithNext}};
    const std::string name = step.value("behavior", "Isolated");
    if (!behaviors.contains(name)) refuse("split behavior", name);
    return behaviors.at(name);
  }

  const std::string& source_;
  Tokenizer::Definition definition_;
};

}  // namespace

Tokenizer::Definition read_tokenizer_json(const Json& root, const std::string& source) {
  try {
    return Reader(source).read(root);
  } catch (const Json::exception& error) {
    const std::string_view reason = error.what();
    fail("{} is not a valid tokenizer: {:.200}", source, reason.substr(reason.find(' ') + 1));
  }
}

}  // namespace chaski::tokenizer

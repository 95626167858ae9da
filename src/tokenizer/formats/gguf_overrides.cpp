#include "tokenizer/formats/gguf_overrides.h"

#include <algorithm>
#include <array>
#include <span>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "tokenizer/definition.h"

namespace chaski::tokenizer {
namespace {

using Definition = Tokenizer::Definition;

constexpr std::string_view kKeyPrefix = "chaski.tokenizer.";

// tokenizer.json's names, in the order of the enums.
constexpr auto kFormNames = std::to_array<std::string_view>({"NFC", "NFD", "NFKC", "NFKD"});
constexpr auto kBehaviorNames = std::to_array<std::string_view>(
    {"Isolated", "Removed", "Contiguous", "MergedWithPrevious", "MergedWithNext"});

Json json_of(std::optional<TokenId> token) {
  return token ? Json(*token) : Json();
}

Json json_of(const text::Pattern& pattern) {
  return {{pattern.is_regex() ? "Regex" : "String", pattern.text()}};
}

Json json_of(UnicodeForm form) {
  return {{"type", kFormNames[static_cast<int>(form)]}};
}

Json json_of(const Prepend& step) {
  return {{"type", "Prepend"}, {"prefix", step.prefix}};
}

Json json_of(const text::Replace& step) {
  return {{"type", "Replace"}, {"pattern", json_of(step.pattern)}, {"content", step.replacement}};
}

[[noreturn]] void refuse_normalizer() {
  fail("the tokenizer has a normalizer that cannot be written to GGUF");
}

Json json_of(Lowercase /*step*/) {
  refuse_normalizer();
}

Json json_of(SpaceIdeographs /*step*/) {
  refuse_normalizer();
}

Json json_of(const CharacterMap& /*step*/) {
  refuse_normalizer();
}

Json json_of(const Split& step) {
  return {{"type", "Split"},
          {"pattern", json_of(step.pattern)},
          {"behavior", kBehaviorNames[static_cast<int>(step.behavior)]},
          {"invert", step.invert}};
}

Json json_of(const EnsurePrefix& step) {
  return {{"type", "EnsurePrefix"}, {"prefix", step.prefix}, {"only_at_start", step.only_at_start}};
}

Json json_of(ToByteLevel /*step*/) {
  return {{"type", "ByteLevel"}};
}

template <typename... Kinds>
Json json_of(const std::variant<Kinds...>& step) {
  return std::visit([](const auto& kind) { return json_of(kind); }, step);
}

template <typename Step>
Json json_of(const std::vector<Step>& steps) {
  Json list = Json::array();
  for (const Step& step : steps) list.push_back(json_of(step));
  return list;
}

/// The two ids of each merge in turn; null where merging goes by scores.
Json json_of(const std::optional<MergeTable>& merges) {
  if (!merges) return {};
  std::vector<TokenId> ids;
  for (const auto& [left, right] : merges->pairs()) ids.insert(ids.end(), {left, right});
  return ids;
}

/// Every part but the tokens, by the last word of its key.
Json parts_of(const Definition& definition) {
  const auto& [merges, ignore_merges, byte_fallback, unknown, fuse_unknown] = definition.bpe;
  const auto& [replacements, byte_tokens, byte_level, space_before_each, strips_leading_space] =
      definition.decoder;
  return {{"normalizer", json_of(definition.normalizer.steps)},
          {"pre_tokenizer", json_of(definition.pre_tokenizer.steps)},
          {"merges", json_of(merges)},
          {"bpe",
           {{"ignore_merges", ignore_merges},
            {"byte_fallback", byte_fallback},
            {"unknown", json_of(unknown)},
            {"fuse_unknown", fuse_unknown}}},
          {"decoder",
           {{"replacements", json_of(replacements)},
            {"byte_tokens", byte_tokens},
            {"byte_level", byte_level},
            {"space_before_each", space_before_each},
            {"strips_leading_space", strips_leading_space}}},
          {"prefix", definition.prefix},
          {"suffix", definition.suffix},
          {"bos", json_of(definition.bos)},
          {"eos", json_of(definition.eos)}};
}

/// Null for an ordinary token, which most are.
Json token_of(const Definition& definition, TokenId token) {
  const Vocabulary::Entry& entry = definition.vocabulary[token];
  const auto added = definition.added.find(token);
  if (entry.mergeable && !entry.special && added == definition.added.end()) return {};
  Json json = {{"mergeable", entry.mergeable}, {"special", entry.special}};
  if (added == definition.added.end()) return json;
  // The binding fails to compile if AddedToken gains a field that is not kept here.
  const auto& [content, id, special, normalized, single_word, lstrip, rstrip, only_after] =
      added->second;
  json["added"] = {{"content", content},         {"special", special}, {"normalized", normalized},
                   {"single_word", single_word}, {"lstrip", lstrip},   {"rstrip", rstrip},
                   {"only_after", only_after}};
  return json;
}

class OverrideReader {
 public:
  OverrideReader(const std::string& source, Definition& definition)
      : source_(source), definition_(definition) {}

  void read(std::string_view part, const Json& json) {
    if (part == "normalizer") return read_normalizer(json);
    if (part == "pre_tokenizer") return read_pre_tokenizer(json);
    if (part == "merges") return read_merges(json);
    if (part == "bpe") return read_bpe(json);
    if (part == "decoder") return read_decoder(json);
    if (part == "tokens") return read_tokens(json);
    if (part == "prefix" || part == "suffix") {
      (part == "prefix" ? definition_.prefix : definition_.suffix) = ids_of(json);
    } else if (part == "bos" || part == "eos") {
      (part == "bos" ? definition_.bos : definition_.eos) = optional_id_of(json);
    } else {
      refuse("this key");
    }
  }

 private:
  void read_normalizer(const Json& json) {
    auto& steps = definition_.normalizer.steps;
    steps.clear();
    for (const Json& step : json) {
      const std::string type = step.at("type");
      if (type == "Prepend") {
        steps.emplace_back(Prepend{step.at("prefix")});
      } else if (type == "Replace") {
        steps.emplace_back(replace_of(step));
      } else {
        steps.emplace_back(named<UnicodeForm>(kFormNames, type));
      }
    }
  }

  void read_pre_tokenizer(const Json& json) {
    if (json.size() > PreTokenizer::kMaxSteps)
      fail("{} has more than {} steps", source_, PreTokenizer::kMaxSteps);
    auto& steps = definition_.pre_tokenizer.steps;
    steps.clear();
    for (const Json& step : json) {
      const std::string type = step.at("type");
      if (type == "Split") {
        const auto behavior = named<Split::Behavior>(kBehaviorNames, step.at("behavior"));
        steps.emplace_back(Split{pattern_of(step), behavior, step.at("invert")});
      } else if (type == "Replace") {
        steps.emplace_back(replace_of(step));
      } else if (type == "EnsurePrefix") {
        steps.emplace_back(EnsurePrefix{step.at("prefix"), step.at("only_at_start")});
      } else if (type == "ByteLevel") {
        steps.emplace_back(ToByteLevel{});
      } else {
        refuse(type);
      }
    }
  }

  void read_merges(const Json& json) {
    std::optional<MergeTable>& merges = definition_.bpe.merges;
    if (json.is_null()) return merges.reset();
    const Vocabulary& vocabulary = definition_.vocabulary;
    const std::vector<TokenId> ids = ids_of(json);
    merges.emplace(ids.size() / 2);
    for (std::size_t i = 0; i + 1 < ids.size(); i += 2)
      merges->add(vocabulary[ids[i]].spelling, vocabulary[ids[i + 1]].spelling, vocabulary);
  }

  void read_bpe(const Json& json) {
    BpeRules& rules = definition_.bpe;
    rules.ignore_merges = json.at("ignore_merges");
    rules.byte_fallback = json.at("byte_fallback");
    rules.unknown = optional_id_of(json.at("unknown"));
    rules.fuse_unknown = json.at("fuse_unknown");
  }

  void read_decoder(const Json& json) {
    definition_.decoder = {.byte_tokens = json.at("byte_tokens"),
                           .byte_level = json.at("byte_level"),
                           .space_before_each = json.at("space_before_each"),
                           .strips_leading_space = json.at("strips_leading_space")};
    for (const Json& step : json.at("replacements")) {
      definition_.decoder.replacements.push_back(replace_of(step));
      if (definition_.decoder.replacements.back().pattern.is_regex()) refuse("a regex");
    }
  }

  void read_tokens(const Json& json) {
    for (const Json& token : json) {
      const TokenId id = id_of(token.at("id"));
      Vocabulary::Entry entry = definition_.vocabulary[id];
      entry.mergeable = token.value("mergeable", true);
      entry.special = token.value("special", false);
      definition_.vocabulary.set(id, std::move(entry));
      definition_.added.erase(id);
      if (!token.contains("added")) continue;
      const Json& added = token.at("added");
      definition_.added[id] = {.content = added.at("content"),
                               .id = id,
                               .special = added.at("special"),
                               .normalized = added.at("normalized"),
                               .single_word = added.at("single_word"),
                               .lstrip = added.at("lstrip"),
                               .rstrip = added.at("rstrip"),
                               .only_after = added.at("only_after")};
    }
  }

  TokenId id_of(const Json& json) const {
    if (!json.is_number_unsigned() ||
        json.get<std::size_t>() >= std::size_t(definition_.vocabulary.size()))
      fail("{} is damaged: {:.40} is not a token's id", source_, json.dump());
    return json;
  }

  std::optional<TokenId> optional_id_of(const Json& json) const {
    return json.is_null() ? std::nullopt : std::optional(id_of(json));
  }

  std::vector<TokenId> ids_of(const Json& json) const {
    std::vector<TokenId> ids;
    for (const Json& id : json) ids.push_back(id_of(id));
    return ids;
  }

  text::Pattern pattern_of(const Json& step) const {
    const Json& pattern = step.at("pattern");
    if (pattern.contains("Regex"))
      return text::Pattern::regex(pattern.at("Regex").get<std::string>(), source_);
    const std::string text = pattern.at("String");
    if (text.empty()) fail("{} has an empty pattern", source_);
    return text::Pattern::literal(text);
  }

  text::Replace replace_of(const Json& step) const {
    return {pattern_of(step), step.at("content")};
  }

  template <typename Enum>
  Enum named(std::span<const std::string_view> names, const std::string& name) const {
    const auto found = std::ranges::find(names, name);
    if (found == names.end()) refuse(name);
    return static_cast<Enum>(found - names.begin());
  }

  [[noreturn]] void refuse(std::string_view what) const {
    fail("{}: {:.60} is not known; use the chaski that wrote the file, or --tokenizer", source_,
         what);
  }

  const std::string& source_;
  Definition& definition_;
};

}  // namespace

std::map<std::string, std::string> gguf_overrides(const Definition& wanted,
                                                  const Definition& standard) {
  Json parts = parts_of(wanted);
  for (TokenId token = 0; token < wanted.vocabulary.size(); ++token) {
    Json json = token_of(wanted, token);
    // A gap in the ids is filled with a token that no text gives.
    if (wanted.vocabulary[token].spelling.empty() || json == token_of(standard, token)) continue;
    json["id"] = token;
    parts["tokens"].push_back(std::move(json));
  }
  const Json standard_parts = parts_of(standard);
  std::map<std::string, std::string> overrides;
  for (const auto& [name, part] : parts.items()) {
    if (!standard_parts.contains(name) || standard_parts.at(name) != part)
      overrides[std::string(kKeyPrefix) + name] = part.dump();
  }
  return overrides;
}

void apply_gguf_overrides(const Fields& metadata, Definition& definition) {
  for (const std::string& key : metadata.keys()) {
    if (!key.starts_with(kKeyPrefix) || key == kGgufEndTokensKey) continue;
    const std::string source = fmt::format("{}: {:.60}", metadata.source(), key);
    try {
      OverrideReader(source, definition)
          .read(key.substr(kKeyPrefix.size()),
                parse_json(metadata.require<std::string>(key), source));
    } catch (const Json::exception& error) {
      const std::string_view reason = error.what();
      fail("{} is damaged: {:.200}", source, reason.substr(reason.find(' ') + 1));
    }
  }
}

}  // namespace chaski::tokenizer

#include "tokenizer/formats/gguf_markers.h"

#include <algorithm>
#include <array>
#include <string>

namespace chaski::tokenizer {
namespace {

constexpr auto kEndMarkers = std::to_array<std::string_view>(
    {"</s>", "<eos>", "[EOS]", "<|endoftext|>", "<|end_of_text|>", "<｜end▁of▁sentence｜>",
     "<|eot_id|>", "<|eom_id|>", "<|im_end|>", "<|end|>", "<end_of_turn>", "<end_of_utterance>",
     "<turn|>", "<|tool_response>", "[e~[", "<|return|>", "<|call|>", "<|calls|>", "<|flush|>",
     "<EOT>", "_<EOT>", "▁<EOT>", "[EOT]",
     // Padding, and the start of another file or repository, end a filled-in middle.
     "<|fim_pad|>", "<fim-pad>", "<fim_pad>", "<PAD>", "[PAD]", "<|file_sep|>", "<|fim_repo|>",
     "<|repo_name|>", "<fim-repo>", "<REPO>", "<reponame>"});

constexpr auto kFillInMarkers = std::to_array<std::string_view>(
    {"<|fim_prefix|>",  "<|fim_suffix|>", "<|fim_middle|>", "<fim-prefix>",    "<fim-suffix>",
     "<fim-middle>",    "<fim_prefix>",   "<fim_suffix>",   "<fim_middle>",    "<｜fim▁begin｜>",
     "<｜fim▁hole｜>",  "<｜fim▁end｜>",  "<PRE>",          "<SUF>",           "<MID>",
     "▁<PRE>",          "▁<SUF>",         "▁<MID>",         "<|code_prefix|>", "<|code_suffix|>",
     "<|code_middle|>", "<|prefix|>",     "<|suffix|>",     "<|middle|>"});

/// Qwen's vocabulary has the HTML tag "</s>" as a word like any other.
bool is_html_tag(std::string_view spelling, PieceKind kind, bool byte_level) {
  return byte_level && kind == PieceKind::Normal && spelling == "</s>";
}

bool is_among(const auto& markers, std::string_view spelling) {
  return std::ranges::find(markers, spelling) != markers.end();
}

}  // namespace

PieceKind corrected_kind(std::string_view spelling, PieceKind kind, bool byte_level) {
  if (kind == PieceKind::Unknown || kind == PieceKind::UserDefined ||
      is_html_tag(spelling, kind, byte_level)) {
    return kind;
  }
  const bool is_marker = is_among(kEndMarkers, spelling) || is_among(kFillInMarkers, spelling);
  return is_marker ? PieceKind::Control : kind;
}

std::vector<TokenId> find_end_markers(const Fields& metadata) {
  const auto spellings = metadata.get<std::vector<std::string>>("tokenizer.ggml.tokens", {});
  const auto kinds = metadata.get<std::vector<int>>("tokenizer.ggml.token_type", {});
  const bool byte_level = metadata.get<std::string>("tokenizer.ggml.model", "") == "gpt2";
  // In these formats "<|end|>" only ends one of a reply's messages.
  const bool has_channels =
      (is_among(spellings, "<|return|>") && is_among(spellings, "<|call|>")) ||
      (is_among(spellings, "<|flush|>") && is_among(spellings, "<|calls|>"));
  std::vector<TokenId> ends;
  for (TokenId token = 0; token < std::ssize(spellings); ++token) {
    const std::string& spelling = spellings[token];
    const auto kind =
        token < std::ssize(kinds) ? static_cast<PieceKind>(kinds[token]) : PieceKind::Normal;
    if (is_among(kEndMarkers, spelling) && !is_html_tag(spelling, kind, byte_level) &&
        !(has_channels && spelling == "<|end|>")) {
      ends.push_back(token);
    }
  }
  return ends;
}

}  // namespace chaski::tokenizer

#pragma once

#include <string>
#include <string_view>

#include "base/json.h"
#include "tokenizer/definition.h"

// Each file format of tokenizers, read into a Definition. `source` names the file in errors.
namespace chaski::tokenizer {

Tokenizer::Definition read_tokenizer_json(const Json& root, const std::string& source);

/// A `legacy` tokenizer puts a space after every special token, not only before the text.
Tokenizer::Definition read_sentencepiece_model(std::string_view bytes, bool legacy,
                                               const std::string& source);

/// Llama 3's and GLM-4's tokenizer.model: a token in base64 and its rank on each line.
bool is_tiktoken(std::string_view bytes);
Tokenizer::Definition read_tiktoken(std::string_view bytes, const std::string& source);

/// vocab.json and the text of merges.txt. `family` is as for `apply_family_rules`.
Tokenizer::Definition read_vocabulary_and_merges(const Fields& ids, std::string_view merges,
                                                 std::string_view family);

/// BERT's vocab.txt, which has a token on each line. `config` is tokenizer_config.json.
Tokenizer::Definition read_word_list(std::string_view lines, const Fields& config,
                                     const std::string& source);

/// Adds the special tokens that a family's Python code adds, and that no file lists. `family` is
/// "llama3", "chatglm2" or "chatglm3".
void add_unlisted_tokens(std::string_view family, Tokenizer::Definition& definition);

/// Does what a family's Python code does with its tokens. `family` is a model's type, or the class
/// of its tokenizer, in lower case.
void apply_family_rules(std::string_view family, Tokenizer::Definition& definition);

/// Whether GGUF metadata holds a vocabulary.
bool has_gguf_vocabulary(const Fields& metadata);
Tokenizer::Definition read_gguf_vocabulary(const Json& metadata, const std::string& source);

/// Adds the tokens of tokenizer_config.json or special_tokens_map.json. With `decides_affixes`, it
/// also says whether BOS and EOS go around a text.
void apply_tokenizer_config(const Json& config, const std::string& source, bool decides_affixes,
                            Tokenizer::Definition& definition);

/// Adds the tokens of added_tokens.json.
void apply_added_tokens(const Fields& ids, Tokenizer::Definition& definition);

/// Stops at the first character that is no digit of base64.
std::string from_base64(std::string_view digits);

/// A token as Hugging Face's files describe one.
AddedToken read_added_token(const Fields& fields, bool special_by_default);

/// The kinds of token that SentencePiece and GGUF number alike.
enum class PieceKind { Normal = 1, Unknown, Control, UserDefined, Unused, Byte };

/// Enters the next token of a SentencePiece or GGUF vocabulary.
void add_piece(std::string spelling, float score, PieceKind kind,
               Tokenizer::Definition& definition);

/// Sets up SentencePiece's spelling of spaces and bytes.
void use_space_markers(bool space_before_text, bool legacy, Tokenizer::Definition& definition);

}  // namespace chaski::tokenizer

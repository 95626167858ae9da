#include "base/error.h"
#include "base/numbers.h"
#include "tokenizer/byte_spelling.h"
#include "tokenizer/formats/readers.h"

namespace chaski::tokenizer {
namespace {

/// A field of a protobuf message: an integer, or else bytes.
struct Field {
  std::uint64_t number;
  std::uint64_t integer;
  std::string_view bytes;
};

class Message {
 public:
  Message(std::string_view bytes, const std::string& source) : rest_(bytes), source_(source) {}

  std::optional<Field> next() {
    if (rest_.empty()) return std::nullopt;
    const std::uint64_t tag = varint();
    switch (tag & 7) {
      case 0:
        return Field{tag >> 3, varint(), {}};
      case 1:
        return Field{tag >> 3, 0, take(8)};
      case 2:
        return Field{tag >> 3, 0, take(varint())};
      case 5:
        return Field{tag >> 3, 0, take(4)};
      default:
        refuse();
    }
  }

  [[noreturn]] void refuse() const {
    fail("{} is incomplete or is not a SentencePiece model; use the model's tokenizer.json",
         source_);
  }

 private:
  std::string_view take(std::uint64_t size) {
    if (size > rest_.size()) refuse();
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return taken;
  }

  std::uint64_t varint() {
    std::uint64_t value = 0;
    for (int shift = 0; shift < 64; shift += 7) {
      const auto byte = static_cast<unsigned char>(take(1)[0]);
      value |= std::uint64_t{byte & 0x7FU} << shift;
      if (byte < 0x80) return value;
    }
    refuse();
  }

  std::string_view rest_;
  const std::string& source_;
};

// The fields of sentencepiece_model.proto that decide the ids.
enum ModelField { Pieces = 1, TrainerSpec, NormalizerSpec };
enum PieceField { Spelling = 1, Score, Kind };
enum TrainerField { ModelType = 3, SpaceAsSuffix = 24, ByteFallback = 35, BosId = 41, EosId };
enum NormalizerField { PrecompiledMap = 2, AddDummyPrefix, RemoveExtraSpaces };
constexpr int kBpeModelType = 2;

void read_piece(Message piece, Tokenizer::Definition& definition) {
  std::string_view spelling;
  float score = 0;
  PieceKind kind = PieceKind::Normal;
  while (const auto field = piece.next()) {
    if (field->number == Spelling) spelling = field->bytes;
    if (field->number == Kind) kind = static_cast<PieceKind>(field->integer);
    if (field->number != Score) continue;
    if (field->bytes.size() != sizeof score) piece.refuse();
    score = load_unaligned<float>(field->bytes.data());
  }
  const TokenId token = definition.vocabulary.size();
  add_piece(std::string(spelling), score, kind, definition);
  // These are spelled with space markers, so they are looked for once the text has them too.
  if (kind == PieceKind::UserDefined) definition.added.at(token).normalized = true;
}

void read_trainer(Message trainer, Tokenizer::Definition& definition) {
  const Vocabulary& vocabulary = definition.vocabulary;
  bool is_bpe = false;
  TokenId bos = 1;
  TokenId eos = 2;
  while (const auto field = trainer.next()) {
    if (field->number == ModelType) is_bpe = field->integer == kBpeModelType;
    if (field->number == ByteFallback) definition.bpe.byte_fallback = field->integer != 0;
    if (field->number == BosId) bos = static_cast<TokenId>(field->integer);
    if (field->number == EosId) eos = static_cast<TokenId>(field->integer);
    if (field->number == SpaceAsSuffix && field->integer != 0) {
      fail("{}: treat_whitespace_as_suffix is not supported", vocabulary.source());
    }
  }
  if (!is_bpe) fail("{}: only BPE SentencePiece models are supported", vocabulary.source());
  if (vocabulary.contains(bos)) definition.prefix = {*(definition.bos = bos)};
  if (vocabulary.contains(eos)) definition.eos = eos;
}

void read_normalizer(Message normalizer, bool legacy, Tokenizer::Definition& definition) {
  bool space_before_text = true;
  bool collapses_spaces = true;
  while (const auto field = normalizer.next()) {
    if (field->number == AddDummyPrefix) space_before_text = field->integer != 0;
    if (field->number == RemoveExtraSpaces) collapses_spaces = field->integer != 0;
    if (field->number == PrecompiledMap && !field->bytes.empty()) {
      fail("{}: a precompiled normalizer is not supported", definition.vocabulary.source());
    }
  }
  if (collapses_spaces) {
    definition.normalizer.steps.emplace_back(text::Replace{text::Pattern::regex(" +"), " "});
    definition.normalizer.steps.emplace_back(text::Replace{text::Pattern::regex(R"(\A | \z)"), ""});
  }
  use_space_markers(space_before_text, legacy, definition);
}

}  // namespace

void add_piece(std::string spelling, float score, PieceKind kind,
               Tokenizer::Definition& definition) {
  using enum PieceKind;
  const TokenId token = definition.vocabulary.size();
  const bool special = kind == Unknown || kind == Control;
  if (special || kind == UserDefined) {
    definition.added[token] = {.content = spelling, .id = token, .special = special};
  }
  if (kind == Unknown && !definition.bpe.unknown) definition.bpe.unknown = token;
  definition.vocabulary.set(token, {.spelling = std::move(spelling),
                                    .score = score,
                                    .mergeable = kind == Normal,
                                    .special = special || kind == Unused});
}

void use_space_markers(bool space_before_text, bool legacy, Tokenizer::Definition& definition) {
  const std::string marker(kSpaceMarker);
  if (space_before_text && legacy) definition.normalizer.steps.emplace_back(Prepend{marker});
  definition.normalizer.steps.emplace_back(text::Replace{text::Pattern::literal(" "), marker});
  if (space_before_text && !legacy) {
    definition.pre_tokenizer.steps.emplace_back(EnsurePrefix{marker, true});
  }
  definition.bpe.fuse_unknown = true;
  definition.decoder = {.replacements = {{text::Pattern::literal(marker), " "}},
                        .byte_tokens = true,
                        .strips_leading_space = space_before_text};
}

Tokenizer::Definition read_sentencepiece_model(std::string_view bytes, bool legacy,
                                               const std::string& source) {
  Tokenizer::Definition definition(source);
  Message model(bytes, source);
  std::optional<std::string_view> trainer;
  std::optional<std::string_view> normalizer;
  while (const auto field = model.next()) {
    if (field->number == Pieces) read_piece({field->bytes, source}, definition);
    if (field->number == TrainerSpec) trainer = field->bytes;
    if (field->number == NormalizerSpec) normalizer = field->bytes;
  }
  // They come last, so this also catches a file that was cut between two fields.
  if (!trainer || !normalizer) model.refuse();
  read_trainer({*trainer, source}, definition);
  read_normalizer({*normalizer, source}, legacy, definition);
  return definition;
}

}  // namespace chaski::tokenizer

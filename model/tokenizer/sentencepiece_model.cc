#include "model/tokenizer/sentencepiece_model.h"

#include <fmt/core.h>
#include <sentencepiece_processor.h>

#include <algorithm>
#include <functional>
#include <map>
#include <memory>
#include <utility>

#include "model/support/unicode.h"
#include "model/tokenizer/file_limits.h"
#include "model/tokenizer/windows.h"

namespace rote {
namespace {

using sentencepiece::SentencePieceProcessor;
using enum PieceType;

// Field numbers and values from sentencepiece_model.proto. The library has no accessors for these, and cannot change
// them once it has loaded a model.
enum ModelField : uint8_t { kPiece = 1, kTrainer = 2, kNormalizer = 3, kDenormalizer = 5 };
enum PieceField : uint8_t { kText = 1, kScore = 2, kType = 3 };
enum TrainerField : uint8_t { kModelType = 3, kWhitespaceAsSuffix = 24, kByteFallback = 35 };
enum NormalizerField : uint8_t { kRules = 2, kDummyPrefix = 3, kRemoveExtraSpaces = 4, kEscapeSpaces = 5 };
enum ModelType : uint8_t { kBpe = 2 };
enum WireType : uint8_t { kVarint = 0, kFixed64 = 1, kBytes = 2, kFixed32 = 5 };

struct Field {
  uint64_t number = 0;
  uint64_t value = 0;
  std::string_view bytes;
};

[[noreturn]] void RefuseDamage() { throw ModelError("not a whole SentencePiece model; fetch the file again"); }

uint64_t TakeVarint(std::string_view& rest) {
  uint64_t value = 0;
  for (int shift = 0; shift < 64 && !rest.empty(); shift += 7) {
    const uint8_t byte = rest[0];
    rest.remove_prefix(1);
    value |= uint64_t{byte & 0x7FU} << shift;
    if (byte < 0x80) return value;
  }
  RefuseDamage();
}

Field TakeField(std::string_view& rest) {
  const uint64_t tag = TakeVarint(rest);
  const uint64_t type = tag & 7;
  if (type == kVarint) return {.number = tag >> 3, .value = TakeVarint(rest)};
  if (type != kBytes && type != kFixed32 && type != kFixed64) RefuseDamage();
  const uint64_t size = type == kBytes ? TakeVarint(rest) : type == kFixed32 ? 4 : 8;
  if (size > rest.size()) RefuseDamage();
  const Field field{.number = tag >> 3, .bytes = rest.substr(0, size)};
  rest.remove_prefix(size);
  return field;
}

// Where a field is repeated, the last one counts.
Field FindField(std::string_view message, uint64_t number, uint64_t default_value = 0) {
  Field found{.value = default_value};
  while (!message.empty()) {
    if (const Field field = TakeField(message); field.number == number) found = field;
  }
  return found;
}

std::string Varint(size_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
  return bytes + static_cast<char>(value);
}

template <typename Value>
std::string WithValue(std::string_view message, uint8_t number, Value value) {
  return std::string(message) + Varint(number << 3 | kVarint) + Varint(static_cast<size_t>(value));
}

void AppendMessage(uint8_t number, std::string_view message, std::string& out) {
  out.append(Varint(number << 3 | kBytes)).append(Varint(message.size())).append(message);
}

struct Piece {
  std::string_view message;
  std::string_view text;
  PieceType type = kNormal;
};

struct ModelFile {
  std::vector<Piece> pieces;
  std::string trainer;
  std::string normalizer;
  bool trims = false;  // Drops the spaces around a text, and all but one of each run.
};

Piece ParsePiece(std::string_view message) {
  const std::string_view text = FindField(message, kText).bytes;
  const uint64_t type = FindField(message, kType, static_cast<uint64_t>(kNormal)).value;
  CheckAtMost(text.size(), kMaxTokenBytes, "a token", "bytes");
  if (text.empty() || !IsUtf8(text)) RefuseDamage();
  if (type < static_cast<uint64_t>(kNormal) || type > static_cast<uint64_t>(kByte)) RefuseDamage();
  if (static_cast<PieceType>(type) == kUserDefined) {
    // The library reads past the end of an array if more than 64 of these match at one place.
    CheckAtMost(CountCharacters(text), 64, "a user-defined token", "characters");
  }
  return {.message = message, .text = text, .type = static_cast<PieceType>(type)};
}

ModelFile ParseModel(std::string_view bytes) {
  ModelFile model;
  std::string denormalizer;
  while (!bytes.empty()) {
    const auto [number, value, message] = TakeField(bytes);
    if (number == kTrainer) model.trainer += message;
    if (number == kNormalizer) model.normalizer += message;
    if (number == kDenormalizer) denormalizer += message;
    if (number == kPiece) model.pieces.push_back(ParsePiece(message));
    CheckAtMost(model.pieces.size(), kMaxTokens, "the vocabulary", "tokens");
    CheckAtMost(model.trainer.size() + model.normalizer.size(), kMaxSettingsBytes, "the file", "bytes of settings");
  }
  // These come last, and a file cut between two pieces would otherwise load.
  if (model.trainer.empty() || model.normalizer.empty()) RefuseDamage();

  const auto refuse_if = [](bool used, std::string_view option) {
    if (used) throw ModelError(fmt::format("rote does not support SentencePiece models with {}", option));
  };
  // The library follows the offsets in compiled rules without checking them. Decoder-only models have none.
  refuse_if(!FindField(model.normalizer, kRules).bytes.empty(), "a normalization_rule_name other than identity");
  refuse_if(!FindField(denormalizer, kRules).bytes.empty(), "denormalization rules");
  refuse_if(FindField(model.normalizer, kEscapeSpaces, 1).value == 0, "escape_whitespaces off");
  refuse_if(FindField(model.trainer, kWhitespaceAsSuffix).value != 0, "treat_whitespace_as_suffix");
  model.trims = FindField(model.normalizer, kRemoveExtraSpaces, 1).value != 0;
  for (const Piece& piece : model.pieces) {
    refuse_if(model.trims && piece.type == kUserDefined && piece.text.find("  ") != std::string_view::npos,
              "remove_extra_whitespaces and a run of spaces in a user-defined token");
  }
  return model;
}

// The config's added tokens, the pieces that it names as special, and the model's control pieces.
std::map<int32_t, AddedToken> CollectAddedTokens(const ModelFile& model, const TokenizerConfig& config) {
  std::map<int32_t, AddedToken> tokens;
  for (AddedToken token : config.added_tokens) {
    const bool is_piece = std::cmp_less(token.id, model.pieces.size());
    if ((is_piece && model.pieces[token.id].text != token.content) || tokens.contains(token.id)) {
      throw ModelError(fmt::format("the config gives {} the id {}, which is taken", Quote(token.content), token.id));
    }
    token.special |= config.special_tokens.contains(token.content);
    token.normalized = false;  // The library normalises out of our sight.
    tokens[token.id] = token;
  }
  for (int32_t id = 0; std::cmp_less(id, model.pieces.size()); ++id) {
    const Piece& piece = model.pieces[id];
    const std::string text(piece.text);
    if (piece.type == kControl || piece.type == kUnknown || config.special_tokens.contains(text)) {
      tokens.try_emplace(id, AddedToken{.id = id, .content = text, .special = true});
    }
  }
  return tokens;
}

// The library gets a model that neither adds a prefix nor trims, since it sees only parts of a text, and in which every
// control token is a control piece, which no text is encoded to.
std::shared_ptr<const SentencePieceProcessor> LoadProcessor(const ModelFile& model,
                                                            const std::map<int32_t, AddedToken>& added) {
  std::string proto;
  for (int32_t id = 0; std::cmp_less(id, model.pieces.size()); ++id) {
    const Piece& piece = model.pieces[id];
    const auto token = added.find(id);
    const bool hide = token != added.end() && token->second.IsControl() && piece.type != kUnknown;
    AppendMessage(kPiece, hide ? WithValue(piece.message, kType, kControl) : piece.message, proto);
  }
  AppendMessage(kTrainer, model.trainer, proto);
  AppendMessage(kNormalizer, WithValue(WithValue(model.normalizer, kDummyPrefix, 0), kRemoveExtraSpaces, 0), proto);
  auto processor = std::make_shared<SentencePieceProcessor>();
  std::string fault;
  try {
    const auto status = processor->LoadFromSerializedProto(proto);
    if (status.ok()) return processor;
    fault = status.message();
  } catch (const std::exception& error) {  // From its trie, which cannot hold every piece.
    fault = error.what();
  }
  throw ModelError(fmt::format("SentencePiece cannot load it: {}", Quote(fault)));
}

std::vector<PlacedToken> EncodeRange(const SentencePieceProcessor& processor, std::string_view text, size_t begin,
                                     size_t end) {
  while (end < text.size() && IsContinuation(text[end])) ++end;
  sentencepiece::ImmutableSentencePieceText encoded;
  if (const auto status = processor.Encode(text.substr(begin, end - begin), encoded.mutable_proto()); !status.ok()) {
    throw InputError(fmt::format("SentencePiece cannot encode this text: {}", Quote(status.message())));
  }
  std::vector<PlacedToken> tokens;
  for (const auto& piece : encoded.pieces()) {
    tokens.push_back({.id = static_cast<int32_t>(piece.id()), .begin = begin + piece.begin()});
  }
  return tokens;
}

// Whether two neighbouring symbols, each a piece or a character, can join to give `text`.
bool CanBeMerged(const SentencePieceProcessor& processor, std::string_view text) {
  const auto is_symbol = [&](std::string_view part) {
    return FirstCharacter(part).size == part.size() || !processor.IsUnknown(processor.PieceToId(part));
  };
  for (size_t cut = 1; cut < text.size(); ++cut) {
    if (!IsContinuation(text[cut]) && is_symbol(text.substr(0, cut)) && is_symbol(text.substr(cut))) return true;
  }
  return false;
}

// As the library would do it, where the prefix comes after the first spaces have gone and before the last do.
std::string WithoutExtraSpaces(std::string_view prefix, std::string_view text) {
  std::string trimmed(prefix);
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] != ' ' || (i > 0 && text[i - 1] != ' ')) trimmed += text[i];
  }
  while (trimmed.ends_with(' ') || trimmed.ends_with(kSpaceMark)) {
    trimmed.resize(trimmed.size() - LastCharacter(trimmed).size);
  }
  return trimmed;
}

WordEncoder MakeWordEncoder(const ModelFile& model, const std::shared_ptr<const SentencePieceProcessor>& processor,
                            PrefixScheme scheme) {
  // The library splits unused pieces again after merging, and matches user-defined ones before.
  const bool plain_bpe =
      FindField(model.trainer, kModelType).value == kBpe && std::ranges::all_of(model.pieces, [&](const Piece& piece) {
        return piece.text.size() < kWindowOverlap && (piece.type != kUnused || !CanBeMerged(*processor, piece.text));
      });
  return [=, trims = model.trims](Fragment word, const std::vector<bool>& /*banned*/, std::vector<int32_t>& ids) {
    const std::string_view prefix = TakesPrefix(scheme, word) ? kSpaceMark : "";
    const std::string text = trims ? WithoutExtraSpaces(prefix, word.text) : std::string(prefix).append(word.text);
    const auto encode = [&](size_t begin, size_t end) { return EncodeRange(*processor, text, begin, end); };
    if (plain_bpe) {
      const std::vector<int32_t> merged = EncodeInWindows(text.size(), encode);
      ids.insert(ids.end(), merged.begin(), merged.end());
    } else {
      for (const PlacedToken token : encode(0, text.size())) ids.push_back(token.id);
    }
  };
}

// The id of the token that the config names for a role, else the model's own, else nothing.
std::optional<int32_t> FindRole(std::string_view role, const std::string& name, int model_id,
                                std::span<const AddedToken> added) {
  if (name.empty()) return model_id < 0 ? std::nullopt : std::optional(model_id);
  const auto found = std::ranges::find(added, name, &AddedToken::content);
  if (found == added.end()) {
    throw ModelError(fmt::format("the vocabulary lacks {}, the config's {}", Quote(name), role));
  }
  return found->id;
}

}  // namespace

std::string WriteSentencePieceModel(std::span<const ScoredPiece> pieces) {
  std::string proto;
  for (const ScoredPiece& piece : pieces) {
    std::string message = WithValue("", kType, piece.type);
    AppendMessage(kText, piece.text, message);
    message.append(Varint(kScore << 3 | kFixed32)).append(reinterpret_cast<const char*>(&piece.score), sizeof(float));
    AppendMessage(kPiece, message, proto);
  }
  const bool has_bytes = std::ranges::count(pieces, kByte, &ScoredPiece::type) > 0;
  AppendMessage(kTrainer, WithValue(WithValue("", kModelType, kBpe), kByteFallback, has_bytes), proto);
  AppendMessage(kNormalizer, WithValue("", kRemoveExtraSpaces, 0), proto);
  return proto;
}

TokenizerParts ReadSentencePieceModel(std::string_view bytes, const TokenizerConfig& config) {
  const ModelFile model = ParseModel(bytes);
  const std::map<int32_t, AddedToken> added = CollectAddedTokens(model, config);
  const std::shared_ptr<const SentencePieceProcessor> processor = LoadProcessor(model, added);

  TokenizerParts parts;
  for (int id = 0; id < processor->GetPieceSize(); ++id) {
    parts.token_bytes.push_back(PieceBytes(model.pieces[id].text, processor->IsByte(id)));
  }
  for (const auto& [id, token] : added) {
    parts.added_tokens.push_back(token);
    if (std::cmp_less(id, parts.token_bytes.size())) continue;
    parts.token_bytes.resize(id);
    parts.token_bytes.push_back(PieceBytes(token.content, /*byte_fallback=*/false));
  }

  const std::optional<int32_t> start = FindRole("bos_token", config.bos_token, processor->bos_id(), parts.added_tokens);
  parts.end_token = FindRole("eos_token", config.eos_token, processor->eos_id(), parts.added_tokens);
  if (config.add_bos_token && start) parts.ids_before = {*start};
  if (config.add_eos_token && parts.end_token) parts.ids_after = {*parts.end_token};

  parts.strips_leading_space =
      config.add_prefix_space.value_or(FindField(model.normalizer, kDummyPrefix, 1).value != 0);
  const PrefixScheme scheme = !parts.strips_leading_space ? PrefixScheme::kNever
                              : config.legacy             ? PrefixScheme::kAlways
                                                          : PrefixScheme::kFirst;
  parts.encode_word = MakeWordEncoder(model, processor, scheme);
  return parts;
}

}  // namespace rote

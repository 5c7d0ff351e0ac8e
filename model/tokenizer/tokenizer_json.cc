#include "model/tokenizer/tokenizer_json.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <memory>
#include <utility>

#include "model/tokenizer/bpe.h"
#include "model/tokenizer/bpe_tables.h"
#include "model/tokenizer/setting.h"

namespace rote {
namespace {

constexpr size_t kMaxSteps = 16;  // Pre-tokenising recurses through them.

// A stage is null, one step, or a Sequence that lists stages under `list_key`.
std::vector<Setting> Steps(const Setting& stage, std::string_view list_key) {
  if (stage.is_null()) return {};
  if (stage["type"].String() != "Sequence") return {stage};
  std::vector<Setting> steps;
  for (const Setting& item : stage[list_key].Items(kMaxSteps)) {
    for (Setting& step : Steps(item, list_key)) steps.push_back(std::move(step));
  }
  if (steps.size() > kMaxSteps) stage.Refuse(fmt::format("which has over {} steps", kMaxSteps));
  return steps;
}

void ExpectString(const Setting& value, std::string_view supported) {
  if (value.String() != supported) value.Refuse(fmt::format("but rote supports only {}", Quote(supported)));
}

void ExpectReplace(const Setting& step, std::string_view from, std::string_view to) {
  if (step["pattern"]["String"].is_null()) step["pattern"].Refuse();
  ExpectString(step["pattern"]["String"], from);
  ExpectString(step["content"], to);
}

[[noreturn]] void RefuseStep(const Setting& step) { step["type"].Refuse("which rote does not support in this place"); }

// Here and in the pre-tokenizer, a step that makes the text longer may come only once.
Normalizer ReadNormalizer(const Setting& stage) {
  Normalizer normalizer;
  for (const Setting& step : Steps(stage, "normalizers")) {
    const std::string& type = step["type"].String();
    if (type == "NFC") {
      normalizer.nfc = true;
    } else if (type == "Prepend" && normalizer.prefix.empty()) {
      ExpectString(step["prepend"], kSpaceMark);
      normalizer.prefix = kSpaceMark;
    } else if (type == "Replace" && !normalizer.mark_spaces) {
      ExpectReplace(step, " ", kSpaceMark);
      normalizer.mark_spaces = true;
    } else {
      RefuseStep(step);
    }
  }
  return normalizer;
}

PreTokenizer ReadSplit(const Setting& step) {
  const Setting regex = step["pattern"]["Regex"];
  const Pattern pattern =
      regex.is_null() ? Pattern::Literal(step["pattern"]["String"].String()) : Pattern::Regex(regex.String());
  const std::string& behavior = step["behavior"].String();
  const bool invert = step["invert"].Bool(false);
  if (behavior == "Isolated") return SplitStep(pattern, SplitAt::kBothEnds);
  if (behavior == "Removed" && invert) return SplitStep(pattern, SplitAt::kMatchesOnly);
  if (behavior == "MergedWithPrevious" && !invert) return SplitStep(pattern, SplitAt::kMatchEnd);
  if (behavior == "MergedWithNext" && !invert) return SplitStep(pattern, SplitAt::kMatchBegin);
  step["behavior"].Refuse(fmt::format("which rote does not support when invert is {}", invert));
}

PrefixScheme ReadMetaspace(const Setting& step) {
  ExpectString(step["replacement"], kSpaceMark);
  const Setting scheme = step["prepend_scheme"];
  if (!step["add_prefix_space"].Bool(true)) return PrefixScheme::kNever;
  if (scheme.is_null() || scheme.String() == "always") return PrefixScheme::kAlways;
  if (scheme.String() == "first") return PrefixScheme::kFirst;
  if (scheme.String() == "never") return PrefixScheme::kNever;
  scheme.Refuse();
}

std::vector<PreTokenizer> ReadPreTokenizers(const Setting& stage) {
  std::vector<PreTokenizer> steps;
  bool metaspace = false;
  bool byte_level = false;
  for (const Setting& step : Steps(stage, "pretokenizers")) {
    const std::string& type = step["type"].String();
    if (type == "Split") {
      steps.push_back(ReadSplit(step));
    } else if (type == "Digits") {
      const bool individual = step["individual_digits"].Bool(false);
      steps.push_back(SplitStep(Pattern::Regex(individual ? "\\p{N}" : "\\p{N}+"), SplitAt::kBothEnds));
    } else if (type == "Metaspace" && !std::exchange(metaspace, true)) {
      steps.push_back(SpaceStep(kSpaceMark, ReadMetaspace(step)));
      if (step["split"].Bool(true)) steps.push_back(SplitStep(Pattern::Literal(kSpaceMark), SplitAt::kMatchBegin));
    } else if (type == "ByteLevel" && !std::exchange(byte_level, true)) {
      if (step["add_prefix_space"].Bool(true)) steps.push_back(SpaceStep(" ", PrefixScheme::kAlways));
      if (step["use_regex"].Bool(true)) steps.push_back(SplitStep(Pattern::Regex(kGpt2Words), SplitAt::kBothEnds));
      steps.push_back(ByteAlphabetStep());
    } else {
      RefuseStep(step);
    }
  }
  return steps;
}

std::shared_ptr<const Bpe> ReadBpe(const Setting& model, BpeTables& tables) {
  model["type"].Expect(R"("BPE")");
  model["dropout"].Expect("0");
  model["continuing_subword_prefix"].Expect(R"("")");
  model["end_of_word_suffix"].Expect(R"("")");
  if (tables.tokens.empty()) throw ModelError("model.vocab must be an object that gives tokens their ids");
  if (!tables.has_merges) model["merges"].Refuse("but must be a list");

  Vocabulary vocabulary(std::move(tables.tokens));
  Bpe::Options options{.fuse_unknown = model["fuse_unk"].Bool(false),
                       .byte_fallback = model["byte_fallback"].Bool(false),
                       .ignore_merges = model["ignore_merges"].Bool(false)};
  if (const Setting unknown = model["unk_token"]; !unknown.is_null()) {
    options.unknown = vocabulary.Find(unknown.String());
    if (options.unknown == kNoToken) unknown.Refuse("which is not in the vocabulary");
  }
  return std::make_shared<const Bpe>(std::move(vocabulary), tables.merges, options);
}

// The file's own list, then what only the config files have. As in the tokenizers library, a token that the vocabulary
// lacks takes the next free id, whatever id it is listed with. Where tokenizer.json disagrees with that, neither is
// safe.
std::vector<AddedToken> ReadAddedTokens(const Setting& list, const Vocabulary& vocabulary,
                                        const TokenizerConfig& config) {
  std::vector<AddedToken> tokens;
  std::map<std::string, size_t> places;
  auto next_id = static_cast<int32_t>(vocabulary.tokens().size());
  const auto add_if_new = [&](AddedToken token) {
    if (token.content.empty() || !places.emplace(token.content, tokens.size()).second) return false;
    const int32_t known_id = vocabulary.Find(token.content);
    token.id = known_id == kNoToken ? next_id++ : known_id;
    tokens.push_back(std::move(token));
    return true;
  };
  for (const Setting& item : list.Items()) {
    if (!add_if_new(ReadAddedToken(item, item["id"].Id()))) item["content"].Refuse("which is listed twice");
    if (const AddedToken& token = tokens.back(); token.id != item["id"].Id()) {
      item["id"].Refuse(fmt::format("but the vocabulary gives {} id {}", Quote(token.content), token.id));
    }
  }
  for (AddedToken token : config.added_tokens) {
    if (add_if_new(token) || !config.added_tokens_have_flags) continue;
    AddedToken& listed = tokens[places[token.content]];
    token.id = listed.id;
    token.special |= listed.special;
    listed = std::move(token);
  }
  for (const std::string& name : config.named_tokens) add_if_new({.content = name});
  for (AddedToken& token : tokens) token.special |= config.special_tokens.contains(token.content);
  return tokens;
}

// Decoding streams, so a decoder must come down to bytes for each token and one space stripped from the whole text.
struct Decoder {
  bool byte_level = false;
  bool byte_fallback = false;
  bool strips_leading_space = false;
};

Decoder ReadDecoder(const Setting& stage) {
  const std::vector<Setting> steps = Steps(stage, "decoders");
  if (steps.empty()) stage.Refuse();
  size_t next = 0;
  const auto take = [&](std::string_view type) {
    return next < steps.size() && steps[next]["type"].String() == type ? &steps[next++] : nullptr;
  };
  Decoder decoder;
  if (take("ByteLevel") != nullptr) {
    decoder.byte_level = true;
  } else if (const Setting* metaspace = take("Metaspace")) {
    decoder.strips_leading_space = ReadMetaspace(*metaspace) != PrefixScheme::kNever;
  } else if (const Setting* replace = take("Replace")) {
    ExpectReplace(*replace, kSpaceMark, " ");
    decoder.byte_fallback = take("ByteFallback") != nullptr;
    if (const Setting* strip = take("Fuse") == nullptr ? nullptr : take("Strip")) {
      ExpectString((*strip)["content"], " ");
      (*strip)["start"].Expect("1");
      (*strip)["stop"].Expect("0");
      decoder.strips_leading_space = true;
    }
  }
  if (next < steps.size()) RefuseStep(steps[next]);
  return decoder;
}

// Needs the parts' added tokens and normalizer.
std::vector<std::string> DecodeTokens(const Vocabulary& vocabulary, const TokenizerParts& parts, Decoder decoder) {
  std::vector<std::string> bytes;
  bytes.reserve(vocabulary.tokens().size() + parts.added_tokens.size());
  for (const std::string& token : vocabulary.tokens()) {
    bytes.push_back(decoder.byte_level ? FromByteAlphabet(token).value_or(token)
                                       : PieceBytes(token, decoder.byte_fallback));
  }
  for (const AddedToken& token : parts.added_tokens) {
    if (std::cmp_less(token.id, bytes.size())) continue;
    // It stands for the text it matched, which is not in the byte alphabet.
    const std::string text = token.normalized ? parts.normalizer.Apply({.text = token.content}).text : token.content;
    bytes.push_back(decoder.byte_level ? text : PieceBytes(text, decoder.byte_fallback));
  }
  return bytes;
}

void ReadTemplate(const Setting& step, TokenizerParts& parts) {
  constexpr size_t kMaxItems = 16;
  const auto definitions = step["special_tokens"].Members();
  int texts = 0;
  for (const Setting& item : step["single"].Items(kMaxItems)) {
    if (!item["Sequence"].is_null()) {
      ExpectString(item["Sequence"]["id"], "A");
      ++texts;
      continue;
    }
    const Setting name = item["SpecialToken"]["id"];
    const auto found = std::ranges::find(definitions, name.String(), &std::pair<std::string, Setting>::first);
    if (found == definitions.end()) name.Refuse("which special_tokens does not define");
    for (const Setting& id : found->second["ids"].Items(kMaxItems)) {
      if (std::cmp_greater_equal(id.Id(), parts.token_bytes.size())) id.Refuse("which is not in the vocabulary");
      (texts == 0 ? parts.ids_before : parts.ids_after).push_back(id.Id());
    }
  }
  if (texts != 1) step["single"].Refuse("but must hold the text once");
}

void ReadPostProcessor(const Setting& stage, TokenizerParts& parts) {
  bool has_template = false;
  for (const Setting& step : Steps(stage, "processors")) {
    const std::string& type = step["type"].String();
    if (type == "ByteLevel") continue;  // It changes offsets only.
    if (type != "TemplateProcessing" || std::exchange(has_template, true)) RefuseStep(step);
    ReadTemplate(step, parts);
  }
}

}  // namespace

// `truncation` and `padding` are left over from training. They have no effect in transformers either, unless asked for.
TokenizerParts ReadTokenizerJson(std::string_view text, const TokenizerConfig& config) {
  BpeTables tables = BpeTables::Extract(text);
  const Setting file = Setting::Parse(tables.other_json);
  const std::shared_ptr<const Bpe> bpe = ReadBpe(file["model"], tables);
  const Decoder decoder = ReadDecoder(file["decoder"]);

  TokenizerParts parts{
      .added_tokens = ReadAddedTokens(file["added_tokens"], bpe->vocabulary(), config),
      .normalizer = ReadNormalizer(file["normalizer"]),
      .pre_tokenizers = ReadPreTokenizers(file["pre_tokenizer"]),
      .encode_word = BpeEncoder(bpe),
      .strips_leading_space = decoder.strips_leading_space,
  };
  parts.token_bytes = DecodeTokens(bpe->vocabulary(), parts, decoder);
  const auto end_token = std::ranges::find(parts.added_tokens, config.eos_token, &AddedToken::content);
  if (end_token != parts.added_tokens.end()) parts.end_token = end_token->id;
  ReadPostProcessor(file["post_processor"], parts);
  return parts;
}

}  // namespace rote

#include "engine/batch/migration.h"

#include <fmt/core.h>

#include <algorithm>
#include <limits>
#include <nlohmann/json.hpp>

#include "engine/answer/generating.h"
#include "engine/batch/stored_record.h"
#include "engine/constraint/constraint.h"
#include "engine/request/result_json.h"
#include "model/support/ascii.h"
#include "model/support/digest.h"
#include "model/weights/gguf.h"

namespace rote {
namespace {

std::string Sha256(std::initializer_list<std::string_view> parts) { return HexDigest(HashFunction::kSha256, parts); }

std::string OldFingerprint(const Model& model, const GgufFile* gguf) {
  std::string listing = fmt::format("{}\n", NameOf(model.weights.dtype));
  if (gguf != nullptr) {
    for (const std::string_view header : gguf->headers()) listing += Sha256({header});
  }
  for (const char* name : {"added_tokens.json", "chat_template.jinja", "chat_template.json", "config.json",
                           "generation_config.json", "tokenizer.json", "tokenizer.model", "tokenizer_config.json",
                           "special_tokens_map.json", "preprocessor_config.json", "processor_config.json"}) {
    const std::filesystem::path path = model.location.folder / name;
    if (gguf == nullptr && FileExists(path)) listing += fmt::format("{} {}\n", name, Sha256({ReadWholeFile(path)}));
  }
  for (const std::string& name : model.checkpoint->Names()) {
    constexpr size_t kWindow = 4096;
    const std::span<const std::byte> tensor = model.checkpoint->Bytes(name);
    const std::string_view bytes(reinterpret_cast<const char*>(tensor.data()), tensor.size());
    const size_t last = bytes.size() - std::min(bytes.size(), kWindow);
    listing += fmt::format("{} {} {}\n", name, bytes.size(),
                           Sha256({bytes.substr(0, kWindow), bytes.substr(last / 2, kWindow), bytes.substr(last)}));
  }
  return Sha256({listing});
}

std::string OldRequestHash(const Request& request, std::string_view fingerprint) {
  const SamplingSettings& sampling = request.sampling;
  Json members = Json::array({request.prompt, request.answer_tokens.value_or(request.max_tokens), request.seed,
                              request.stop, request.ignore_eos, request.logprobs, request.continues_text,
                              sampling.temperature, sampling.top_k, sampling.top_p, sampling.min_p,
                              sampling.repetition_penalty, sampling.presence_penalty, sampling.frequency_penalty});
  for (const ImageSpan& span : request.tiles.spans) members.push_back(span.digest);
  if (request.constraint) members.push_back(Json::array({request.constraint->digest(), request.may_think_first}));
  return Sha256({fingerprint, DumpJson(members)});
}

// The release knew no marks but <think>.
bool ThoughtUnnoticed(const Model& model) {
  return model.thinking && model.tokenizer->TokenBytes(model.thinking->open) != "<think>";
}

// Its hash does not cover what it ignored or misread. Another prompt gives another hash by itself.
bool ChoseOtherTokens(const Request& request, const Model& model, const GgufFile* gguf) {
  const auto misread_rope = [](const auto& entry) { return entry.first.ends_with(".rope.scaling.yarn_attn_factor"); };
  return !request.continuation.empty() || request.min_tokens > 0 || !request.biases.empty() ||
         !request.stop_tokens.empty() || request.continues_message || request.has_own_budget || request.tool_use ||
         (request.may_think_first && ThoughtUnnoticed(model)) ||
         (gguf != nullptr && std::ranges::any_of(gguf->metadata(), misread_rope));
}

// Whether these tokens still give the record's text and reasoning, and neither stop earlier nor end in thinking.
bool ReadsTheSame(const JsonObject& record, Request request, const Model& model) {
  const Json tokens = record["token_ids"].Parse();
  if (model.tokenizer == nullptr || tokens.empty()) return true;
  // White space alone was cut off by a stop before thinking could open.
  if (model.thinking && !request.continues_text && !record.Has("reasoning") &&
      Trimmed(record["text"].Unquoted()).empty()) {
    return false;
  }
  request.max_tokens = static_cast<int>(tokens.size());
  request.answer_tokens.reset();
  request.logprobs = -1;
  request.constraint = nullptr;  // Only the engine's thread may match it.
  Generation generation = StartGeneration(request, model, std::numeric_limits<int>::max() - 1);
  for (const Json& token : tokens) {
    if (!token.is_number_unsigned() || generation.Accept(token.get<int32_t>(), nullptr)) break;
  }
  const Result result = generation.TakeResult();
  const auto equals = [](const JsonText& stored, const std::optional<std::string>& text) {
    return text ? stored.is_string() && stored.Unquoted() == *text : stored.is_null();
  };
  return !result.error && result.tokens.size() == tokens.size() && equals(record["text"], result.text) &&
         equals(record["reasoning"], result.reasoning);
}

// An OpenAI record has no tokens, so one that may have been read wrongly is not kept.
bool OpenAiRecordIsSound(const JsonObject& record, const Request& request, const Model& model) {
  if (request.keeps_special) return false;
  const Tokenizer& tokenizer = *model.tokenizer;
  for (int32_t token = 0; !request.stop.empty() && token < tokenizer.size(); ++token) {
    if (!tokenizer.IsSpecial(token)) continue;
    if (!request.ignore_eos && std::ranges::count(model.defaults.end_tokens, token) > 0) continue;
    const auto spells_it = [&](const std::string& stop) {
      return stop.find(tokenizer.TokenBytes(token)) != std::string::npos;
    };
    if (std::ranges::any_of(request.stop, spells_it)) return false;
  }
  if (!model.thinking || request.continues_text) return true;
  const Json choices = OpenAiChoicesOf(record);
  return !ThoughtUnnoticed(model) && std::ranges::all_of(choices, [](const Json& choice) {
    const Json::json_pointer content("/message/content");
    if (!choice.contains(content) || !choice[content].is_string()) return false;
    const size_t start = choice[content].get<std::string>().find_first_not_of(" \t\r\n");
    return choice["message"].contains("reasoning") ? start != std::string::npos : start == 0;
  });
}

}  // namespace

std::optional<RecordPlace> Migration::Claim(const Task& task, Journal& journal) {
  const Model& model = *model_;
  const Request& request = task.requests[0];
  const auto* gguf = dynamic_cast<const GgufFile*>(model.checkpoint.get());
  if (model.adapter != nullptr || ChoseOtherTokens(request, model, gguf)) return std::nullopt;
  if (fingerprint_.empty()) fingerprint_ = OldFingerprint(model, gguf);
  return journal.Claim(task.id, task.RecordHash(OldRequestHash(request, fingerprint_)), [&](const RecordPlace& place) {
    const JsonObject record = place.ReadRecord();
    return task.endpoint ? OpenAiRecordIsSound(record, request, model) : ReadsTheSame(record, request, model);
  });
}

void AddTokenTexts(JsonObject& record, const Tokenizer& tokenizer) {
  if (!record.Has("logprobs")) return;
  const auto with_text = [&](const Json& old) {
    if (!old.contains("token_id") || !old.contains("logprob") || !old["token_id"].is_number_unsigned()) return old;
    return Json{
        {"token_id", old["token_id"]}, {"logprob", old["logprob"]}, {"token", TokenText(old["token_id"], tokenizer)}};
  };
  Json logprobs = record["logprobs"].Parse();
  for (Json& entry : logprobs) {
    if (!entry.contains("top")) continue;
    Json top = entry["top"];
    for (Json& likely : top) likely = with_text(likely);
    entry = with_text(entry);
    entry["top"] = std::move(top);
  }
  record.Set("logprobs", JsonText(logprobs));
}

}  // namespace rote

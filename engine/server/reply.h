#ifndef ROTE_ENGINE_SERVER_REPLY_H_
#define ROTE_ENGINE_SERVER_REPLY_H_

#include <optional>
#include <string>
#include <vector>

#include "engine/request/completion_logprobs.h"
#include "engine/server/ticket.h"

namespace rote {

// Makes a call's answer from the news of its sequences: one body, or a stream of chunks.
class Reply {
 public:
  Reply(const ApiCall& call, const Tokenizer& tokenizer, std::string model_name);

  // Throws the Error of a sequence that failed.
  void Add(Ticket::News news);
  [[nodiscard]] bool is_complete() const { return unfinished_ == 0; }

  // For a reply that is complete.
  Json TakeBody();
  // What is new since the last time.
  std::vector<Json> TakeChunks();

 private:
  struct Choice {
    SequenceNews unsent;
    CompletionLogprobs logprobs;
    bool has_started = false;
    bool has_ended = false;
  };

  void AddToChoice(SequenceNews news, SequenceNews& unsent);
  std::optional<Json> TakeChunkOf(size_t index);
  Json Describe(size_t index, const Result& part, bool is_first);
  void ListEcho(size_t prompt, CompletionLogprobs& logprobs) const;
  [[nodiscard]] Json Envelope(Json choices) const;
  [[nodiscard]] Json Usage() const;

  const ApiCall* call_;
  const Tokenizer* tokenizer_;
  std::string model_name_;
  std::string id_;
  int64_t created_;
  std::vector<Choice> choices_;
  std::vector<std::optional<std::vector<TokenLogprobs>>> prompt_logprobs_;  // By prompt. Absent while they are awaited.
  size_t unfinished_;
  size_t completion_tokens_ = 0;
  bool has_opened_ = false;
};

}  // namespace rote

#endif  // ROTE_ENGINE_SERVER_REPLY_H_

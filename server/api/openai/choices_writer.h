#pragma once

#include <cmath>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>

#include "base/json_writer.h"
#include "server/api/openai/generation_fields.h"

namespace sardine::api::openai {

// What OpenAI's replies with `choices` have in common, whole or streamed: the object around the
// choices, each one's index and finish_reason, and the usage. Choice c of prompt p has the index
// p * n + c.
class ChoicesWriter : public ReplyWriter {
 public:
  // `id` and `object` are those members of the reply or of each chunk. `model` must outlive it.
  ChoicesWriter(std::string id, std::string object, const service::ServedModel& model,
                const CommonFields& request);

  std::string Whole(std::span<const service::GenerateDelta> replies) final;
  void SetPromptTokens(int64_t count) final { expected_prompt_tokens_ = count; }
  // An event for each choice in the delta.
  void AppendEvents(size_t prompt, service::GenerateDelta delta, std::string& events) final;
  std::string LastEvents() final;

 protected:
  // All of one choice, or what is new in it.
  struct Piece {
    int64_t index;
    bool first;
    const service::Echo* echo;  // In the first piece, if the request asks for it. Else null.
    const service::ChoiceDelta& delta;
  };

  // The members between `index` and `finish_reason`.
  virtual void WriteContent(const Piece& piece, JsonWriter& json) = 0;

  const text::Tokenizer& tokenizer() const { return model_.tokenizer; }
  bool wants_logprobs() const { return logprobs_; }

 private:
  void Begin(JsonWriter& json) const;
  void WriteChoice(size_t prompt, const service::ChoiceDelta& choice,
                   const std::optional<service::Echo>& echo, JsonWriter& json);
  void Count(const service::GenerateDelta& delta);
  void WriteUsage(JsonWriter& json) const;

  const std::string id_;
  const std::string object_;
  const service::ServedModel& model_;
  const int64_t created_;
  const int64_t n_;
  const bool logprobs_;
  const bool include_usage_;
  const bool continuous_usage_;

  std::map<size_t, std::optional<service::Echo>>
      echoes_;              // Of the prompts that are being streamed.
  std::set<int64_t> open_;  // The choices that have begun and not ended.
  int64_t expected_prompt_tokens_ = 0;
  int64_t prompt_tokens_ = 0;
  int64_t cached_tokens_ = 0;
  int64_t completion_tokens_ = 0;
};

// JSON has no infinity, and this is OpenAI's stand-in.
inline double FiniteLogprob(float logprob) { return std::isfinite(logprob) ? logprob : -9999; }

}  // namespace sardine::api::openai

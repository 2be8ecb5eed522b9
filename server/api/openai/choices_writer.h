#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>

#include "base/json_writer.h"
#include "server/api/openai/generation_fields.h"

namespace sardine::api::openai {

// What OpenAI's replies with `choices` have in common, whole or streamed: the object around the
// choices, each one's index and finish_reason, the token ids, and the usage.
class ChoicesWriter : public ReplyWriter {
 public:
  // `id` and `object` are those members of the reply or of each chunk. `model` must outlive it.
  ChoicesWriter(std::string id, std::string object, const service::ModelChoice& model,
                const CommonFields& request);

  std::string Whole(const service::GenerateDelta& reply) final;
  // An event for each choice in the delta.
  void AppendEvents(const service::GenerateDelta& delta, std::string& events) final;
  std::string LastEvents() final;

 protected:
  // All of one choice, or what is new in it.
  struct Piece {
    bool first;
    const service::ChoiceDelta& delta;
  };

  // The members between `index` and `finish_reason`.
  virtual void WriteContent(const Piece& piece, JsonWriter& json) = 0;

  const text::Tokenizer& tokenizer() const { return model_.model().tokenizer; }
  bool wants_logprobs() const { return logprobs_; }
  bool names_as_ids() const { return tokens_.names_as_ids; }

 private:
  void Begin(std::span<const service::ChoiceDelta> choices, JsonWriter& json) const;
  void WriteChoice(const service::ChoiceDelta& choice, JsonWriter& json);
  void Count(const service::GenerateDelta& delta);
  void WriteUsage(JsonWriter& json) const;

  const std::string id_;
  const std::string object_;
  const service::ModelChoice& model_;
  const int64_t created_;
  const bool logprobs_;
  const bool include_usage_;
  const bool continuous_usage_;
  const TokenFields tokens_;
  const bool prompt_in_choice_;  // Whether a prompt's report is there, and not beside the choices.
  const bool seed_in_choice_;

  std::set<int64_t> open_;  // The choices that have begun and not ended.
  int64_t prompt_tokens_ = 0;
  uint64_t seed_ = 0;
  std::optional<service::GenerateSummary> summary_;  // Known at the end.
  int64_t completion_tokens_ = 0;
};

}  // namespace sardine::api::openai

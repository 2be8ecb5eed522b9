#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "server/http/completion_request.h"
#include "server/http/logprobs.h"
#include "server/service/service.h"

namespace sardine::http {

// Writes the reply to one completion or chat, whole or as a stream. Choice c of prompt p has the
// index p * n + c. Not thread-safe.
class CompletionWriter {
 public:
  // Both references must outlive it.
  CompletionWriter(const CompletionRequest& request, const service::ServedModel& model,
                   const std::string& id);

  // `replies` holds all that came for each prompt.
  std::string Whole(std::span<const service::GenerateDelta> replies);

  // For usage in each chunk, since the service gives it only with the last.
  void ExpectPromptTokens(int64_t count) { expected_prompt_tokens_ = count; }
  // Appends an event for each choice that has news.
  void AppendEvents(size_t prompt, service::GenerateDelta delta, std::string& events);
  // The usage, if it was asked for, and the mark of a stream that is complete.
  std::string LastEvents() const;

 private:
  void Begin(JsonWriter& json) const;
  void WriteChoice(size_t prompt, const service::ChoiceDelta& choice,
                   const std::optional<service::Echo>& echo, JsonWriter& json);
  void Count(const service::GenerateDelta& delta);
  void WriteUsage(JsonWriter& json) const;

  const CompletionRequest& request_;
  const service::ServedModel& model_;
  const std::string id_;
  const int64_t created_;

  std::map<size_t, std::optional<service::Echo>>
      echoes_;  // Of the prompts that are being streamed.
  // By index, the choices that have begun and not ended.
  std::map<int64_t, std::optional<LegacyLogprobs>> open_;
  int64_t expected_prompt_tokens_ = 0;
  int64_t prompt_tokens_ = 0;
  int64_t cached_tokens_ = 0;
  int64_t completion_tokens_ = 0;
};

}  // namespace sardine::http

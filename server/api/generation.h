// What every dialect's generation shares. A translator parses its body into a Generation, and
// gives a ReplyWriter that turns the service's deltas (text, thinking and calls) into its own JSON.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "server/api/request_context.h"

namespace sardine::api {

struct Generation {
  service::GenerateRequest settings;                     // With no input.
  std::vector<service::GenerateRequest::Input> prompts;  // At least one. Each is a call of its own.
  bool stream = false;
  // Whether a stream's first event needs the number of prompt tokens.
  bool count_prompts_first = false;
};

// It gets either Whole or the other three, and never two calls at the same time.
class ReplyWriter {
 public:
  virtual ~ReplyWriter() = default;

  // The reply's JSON. `replies` holds all that came for each prompt.
  virtual std::string Whole(std::span<const service::GenerateDelta> replies) = 0;

  // Of all prompts. With `count_prompts_first` it comes before any delta.
  virtual void SetPromptTokens(int64_t count) = 0;
  // Appends whole server-sent events.
  virtual void AppendEvents(size_t prompt, service::GenerateDelta delta, std::string& events) = 0;
  // Those that end a stream that is complete. There must be one.
  virtual std::string LastEvents() = 0;
};

// Runs it, and replies. Nothing is sent until every prompt has its first token, so that a fault in
// any of them still gets its own status. If one fails, all are cancelled.
void Generate(Generation generation, std::unique_ptr<ReplyWriter> writer, RequestContext& context);

}  // namespace sardine::api

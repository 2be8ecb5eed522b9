// What every dialect's generation shares. A translator parses its body into a Generation, and
// gives a ReplyWriter that turns the service's deltas (text, thinking and calls) into its own JSON.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "server/api/request_context.h"

namespace sardine::api {

struct Generation {
  service::GenerateRequest settings;                     // With no input.
  std::vector<service::GenerateRequest::Input> prompts;  // One chat, or 1 to kMaxInputs others.
  bool stream = false;
};

// It gets either Whole or events to write, and never two calls at the same time.
class ReplyWriter {
 public:
  virtual ~ReplyWriter() = default;

  // The reply's JSON, from all of its deltas appended.
  virtual std::string Whole(const service::GenerateDelta& reply) = 0;

  // Appends whole server-sent events.
  virtual void AppendEvents(const service::GenerateDelta& delta, std::string& events) = 0;
  // Those that end a stream that is complete. There must be one.
  virtual std::string LastEvents() = 0;
  // Those that keep a silent stream alive, and begin it if need be. A dialect may have none.
  virtual std::string IdleEvents() { return ""; }

  // Whether it gathers the reply by itself. It then gets each delta through AppendEvents, streamed
  // or not, and Whole gets only the last again.
  virtual bool Gathers() const { return false; }
  // About the size, as JSON, of what it holds.
  virtual int64_t HeldBytes() const { return 0; }
  // Whether the dialect reports this error as an event, though the stream has not begun. It may be
  // called beside another method.
  virtual bool FailsInStream(const absl::Status& /*error*/) const { return false; }
};

// Runs it as one call of the service, and replies. Nothing is sent before the first token, so that
// a refusal, or a fault in any prompt, still gets its own status. A long wait brings IdleEvents.
void Generate(Generation generation, std::unique_ptr<ReplyWriter> writer, RequestContext& context);

}  // namespace sardine::api

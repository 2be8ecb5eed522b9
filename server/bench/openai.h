// OpenAI's API as a client sees it, with no socket. Reranking is as Jina and vLLM have it.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/url.h"
#include "server/bench/event_stream.h"
#include "server/bench/request.h"

namespace sardine::bench {

// What comes before "/models" and the like: `url`, or with no path its "/v1".
std::string OpenAiBase(const Url& url);
std::string_view OpenAiRoute(Api api);

// An extra field replaces ours of the same name, and a null one takes it out.
std::string OpenAiBody(const Request& request, const RequestSettings& settings);

std::string CompactJson(const Json& json);

// The message of an error in any of the usual shapes, or else the body itself.
std::string ErrorMessage(std::string_view body);

// A reply to a batch has a vector for each input. A ranking may have been asked for only the best.
void CheckResultCount(const Body& request, int64_t results, Outcome& outcome);

// Reads the body of one reply into `outcome`.
class ReplyReader {
 public:
  ReplyReader(const Body& request, int http_status, Outcome& outcome)
      : request_(request), http_status_(http_status), outcome_(outcome) {}

  // False when no more is wanted.
  bool Feed(std::string_view bytes, double now);

  // `fault` says why the transfer ended early, and is empty if it did not.
  void Finish(std::string_view fault, double now);

 private:
  bool streams() const { return http_status_ == 200 && Generates(request_.api); }
  void TakeEvent(std::string_view type, std::string_view data, double now);
  void TakeChoice(const Json& choice, bool counted, double now);
  // Whether it has a count of output tokens.
  bool TakeUsage(const Json& usage);
  void FinishStream(std::string_view fault, double now);
  void FinishBatch();

  const Body& request_;
  int http_status_;
  Outcome& outcome_;
  std::string body_;  // Of a stream, only the start.
  EventStream events_;
  int64_t tokens_seen_ = 0;  // No more than have come.
  // When a chunk came with a reason to finish and no text. Only the usage can tell if it had a
  // token.
  std::optional<double> bare_finish_;
  bool any_event_ = false;
  bool finished_ = false;
  bool done_ = false;
};

}  // namespace sardine::bench

// What the harness sends, and what it learns of each request.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/json.h"

namespace sardine::bench {

// The most tokens in a prompt or an output, and so the most messages that are kept of a stream.
inline constexpr int32_t kMaxTokens = 1 << 22;

enum class Api { kCompletions, kChat, kEmbeddings, kRerank };

// Whether it answers with a stream of tokens. The others take a batch, and answer all at once.
inline bool Generates(Api api) { return api == Api::kCompletions || api == Api::kChat; }

struct Message {
  std::string role;
  std::string content;

  bool operator==(const Message&) const = default;
};

using TokenIds = std::vector<int32_t>;
using Chat = std::vector<Message>;
using Prompt = std::variant<std::string, TokenIds, Chat>;

struct Request {
  Api api = Api::kCompletions;
  // One, unless they are to be embedded or ranked. A prompt is a Chat if and only if the API is
  // kChat, and a document to rank is text.
  std::vector<Prompt> prompts;
  int32_t max_tokens = 0;
  std::string query;  // For kRerank.

  bool operator==(const Request&) const = default;
};

// What all requests to a server share.
struct RequestSettings {
  std::string model;
  double temperature = 0;
  std::optional<double> top_p;
  bool stop_at_eos = false;
  Json extra;              // Null, or an object of further fields.
  std::string cache_salt;  // Empty for none.
};

// A request as it goes over the wire.
struct Body {
  Api api = Api::kCompletions;
  std::string bytes;
  int32_t inputs = 1;
  int32_t prompt_ids = 0;  // Stands in for the server's count, if it gives none.
  int32_t max_tokens = 0;  // 0 if the output may well be shorter.
};

// Times are in seconds, on the target's clock.
struct Outcome {
  double planned = 0;
  double sent = 0;
  std::vector<double> arrivals;  // Of each message that carried a token or more.
  std::optional<double> ended;   // Unset while it runs, and if it was abandoned.
  // As the server counted them.
  std::optional<int64_t> prompt_tokens;
  std::optional<int64_t> output_tokens;
  std::optional<int64_t> cached_tokens;
  std::string error;  // The kind, as docs/bench.md lists them. Empty for success.
  std::string message;

  // The first failure is the cause of any other, so it stays.
  void Fail(std::string kind, std::string why) {
    if (!error.empty()) return;
    error = std::move(kind);
    message = std::move(why);
  }
};

}  // namespace sardine::bench

// A job is a call with many inputs and one reply: Score, Embed or Rerank. Each has an overload of
// Check, which is quick, and of Prepare, which tokenizes a request that has passed.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <vector>

#include "engine/runtime.h"
#include "server/service/types.h"

namespace sardine::service {

// Of all inputs of one request together.
inline constexpr int64_t kMaxJobTokens = 1 << 24;
// Likewise, of text, with a query or a prompt counted for each input that it goes with.
inline constexpr int64_t kMaxJobTextBytes = 1 << 26;

// What a request takes while it waits to be tokenized.
struct JobSize {
  int32_t inputs = 0;
  int64_t bytes = 0;
};

template <typename Reply>
struct Job {
  engine::EngineRequest work;
  int64_t reply_bytes = 0;
  // Gets each input's events, merged into one. It leaves the reply's prompt_tokens to its caller.
  std::function<Reply(std::vector<engine::Event>)> finish;
};

struct JobContext {
  const engine::ModelInfo& model;
  const text::Tokenizer& tokenizer;
  const std::atomic<bool>& cancelled;
};

absl::StatusOr<JobSize> Check(const ScoreRequest& request, const engine::ModelInfo& model);
absl::StatusOr<JobSize> Check(const EmbedRequest& request, const engine::ModelInfo& model);
absl::StatusOr<JobSize> Check(const RerankRequest& request, const engine::ModelInfo& model);

absl::StatusOr<Job<ScoreReply>> Prepare(const ScoreRequest& request, const JobContext& context);
absl::StatusOr<Job<EmbedReply>> Prepare(const EmbedRequest& request, const JobContext& context);
absl::StatusOr<Job<RerankReply>> Prepare(const RerankRequest& request, const JobContext& context);

// The most tokens in an input of Embed or Rerank.
int32_t InputLimit(const engine::ModelInfo& model);

}  // namespace sardine::service

// Checks that every kind of request needs. Errors name the field and its limit.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "base/error_details.h"
#include "server/service/served_model.h"
#include "server/service/types.h"

namespace sardine::service {

// Of one reply's scored tokens: each counts for 1, and for each of the likeliest given with it.
inline constexpr int64_t kMaxScoredLogprobs = 1 << 19;

inline constexpr int64_t kMaxListedTokens = 1024;  // In logit_bias, and in stop_token_ids.
inline constexpr int64_t kMaxStops = 64;
inline constexpr int64_t kMaxMessages = 1 << 16;

// Of Tokenize and Detokenize.
inline constexpr int64_t kMaxTokenizeTokens = 1 << 20;

// As InvalidField, for an input that the model's context cannot hold.
template <typename... Pieces>
absl::Status TooLong(const Pieces&... pieces) {
  return WithKind(ErrorKind::kContextLength, InvalidField(pieces...));
}
absl::Status NoTokens(const Field& field);

// "generate", "score", "embed", "rerank", "classify" and "token_classify": those that the model can
// do, in that order.
std::vector<std::string_view> JobsOf(const engine::ModelInfo& model);
// FailedPrecondition unless `job` is one of them.
absl::Status CheckJob(const engine::ModelInfo& model, std::string_view job);

// Leaves `out` alone if there is no value.
absl::Status SetInt(const Field& field, std::optional<int64_t> value, int64_t min, int64_t max,
                    int32_t& out);
absl::Status SetPriority(int64_t priority, engine::EngineRequest& request);
absl::Status CheckCount(const Field& field, size_t count, int64_t limit, const char* unit);
// From 1 to kMaxInputs.
absl::Status CheckInputCount(const Field& field, size_t count);

absl::StatusOr<std::vector<int32_t>> CheckTokenIds(const Field& field, std::span<const int64_t> ids,
                                                   int64_t max_count, int32_t vocabulary);
// A tokenizer may know tokens that the model does not.
absl::Status CheckEmbedded(const Field& field, std::span<const int32_t> tokens,
                           const ServedModel& model);

// The response format that is one of `texts`, of which there must be 1 to kMaxChoiceTexts.
inline constexpr int64_t kMaxChoiceTexts = 4096;
absl::StatusOr<grammar::ResponseFormat> ChoiceOfTexts(const Field& field,
                                                      std::vector<std::string> texts);

// How far a text is tokenized. One that is only somewhat past its limit is counted in full, so that
// the error can say by how much.
constexpr int64_t CountingLimit(int32_t limit) { return int64_t{limit} * 2 + 4096; }

// About the memory that so many scored tokens take, if they are within kMaxScoredLogprobs.
absl::StatusOr<int64_t> ScoredBytes(int64_t tokens, int32_t top_logprobs);

// About the memory that an input takes as it arrived.
int64_t BytesOf(const Input& input);
int64_t BytesOf(const chat::Chat& chat);

}  // namespace sardine::service

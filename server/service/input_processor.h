// From a generation request as it arrived to one that the engine can trust. Errors name the field
// and its limit.
#pragma once

#include <atomic>
#include <cstdint>
#include <vector>

#include "server/images/picture_prompt.h"
#include "server/service/checks.h"
#include "server/tools/syntax.h"

namespace sardine::service {

inline constexpr int64_t kMaxAllowedTokens = 1 << 20;

// Checks all but the input, which is quick, and fills in the defaults. `seed` is used if the
// request has none. The result lacks its prompt and max_tokens.
absl::StatusOr<engine::EngineRequest> ResolveSettings(const GenerateRequest& request,
                                                      const engine::ModelInfo& model,
                                                      uint64_t seed);

// The request's allowed_token_ids, or null. Ids from `vocabulary` on have no text.
absl::StatusOr<std::shared_ptr<const kernels::TokenMask>> ResolveAllowedTokens(
    const GenerateRequest& request, const kernels::SamplingParams& sampling, int32_t vocabulary);

struct ResolvedInput {
  tools::ReplyStart start;  // Where it leaves the reply.
  bool cut = false;         // Whether truncate_prompt_tokens took anything off.
  images::PromptPictures pictures;
};

// Tokenizes one of the request's inputs, no further than the context could hold unless it is to be
// cut, and completes `resolved`.
absl::StatusOr<ResolvedInput> ResolveInput(const GenerateRequest& request,
                                           const GenerateRequest::Input& input,
                                           const ServedModel& model,
                                           const tools::ChatSyntax& syntax,
                                           const std::atomic<bool>& cancelled,
                                           engine::EngineRequest& resolved);

struct EncodedInput {
  std::vector<int32_t> ids;
  tools::ReplyStart start;
  images::PromptPictures pictures;
};

// As ChatTemplate::Encode, with the chat's tools and the server's default arguments, and for a
// model that may have no template. Its pictures must have come through WithImageFiles.
absl::StatusOr<EncodedInput> EncodeChat(const ServedModel& model, const tools::ChatSyntax& usual,
                                        const chat::Chat& chat, int64_t max_tokens,
                                        const std::atomic<bool>& cancelled);

}  // namespace sardine::service

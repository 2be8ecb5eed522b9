// From a generation request as it arrived to one that the engine can trust. Errors name the field
// and its limit.
#pragma once

#include <atomic>
#include <cstdint>
#include <vector>

#include "server/service/checks.h"
#include "server/tools/syntax.h"

namespace sardine::service {

// Checks all but the input, which is quick, and fills in the defaults. `seed` is used if the
// request has none. The result lacks its prompt and max_tokens.
absl::StatusOr<engine::EngineRequest> ResolveSettings(const GenerateRequest& request,
                                                      const engine::ModelInfo& model,
                                                      uint64_t seed);

// Tokenizes one of the request's inputs, no further than the context could hold, and completes
// `resolved`. Gives where it leaves the reply.
absl::StatusOr<tools::ReplyStart> ResolveInput(const GenerateRequest& request,
                                               const GenerateRequest::Input& input,
                                               const ServedModel& model,
                                               const tools::ChatSyntax& syntax,
                                               const std::atomic<bool>& cancelled,
                                               engine::EngineRequest& resolved);

struct EncodedInput {
  std::vector<int32_t> ids;
  tools::ReplyStart start;
};

// As ChatTemplate::Encode, with the chat's tools, and for a model that may have no template.
absl::StatusOr<EncodedInput> EncodeChat(const ServedModel& model, const tools::ChatSyntax& syntax,
                                        const chat::Chat& chat, int64_t max_tokens,
                                        const std::atomic<bool>& cancelled);

}  // namespace sardine::service

#pragma once

#include <optional>
#include <vector>

#include "engine/runtime.h"
#include "server/service/types.h"
#include "server/tools/reply_rules.h"

namespace sardine::service {

// What a reply must look like, and how it is read.
struct OutputSpec {
  std::optional<grammar::ResponseFormat> format;
  tools::ReplyRules rules;  // With no tokens set.
  // A new message is a text of its own, which does not start with the space of its first word.
  bool starts_text = false;
  // If the whole reply must fit `format`, the tokens that end it. Any other stop cuts it short.
  std::vector<int32_t> format_ends;
};

// `resolved` is complete, and `start` is where its prompt leaves the reply.
absl::StatusOr<OutputSpec> ResolveOutput(const GenerateRequest& request,
                                         const engine::EngineRequest& resolved,
                                         const engine::ModelInfo& model,
                                         const tools::ChatSyntax& syntax,
                                         const tools::ReplyStart& start);

}  // namespace sardine::service

#pragma once

#include <memory>
#include <optional>

#include "engine/runtime.h"
#include "server/service/types.h"

namespace sardine {

// What a reply must look like, and how it is read.
struct ReplyPlan {
  std::optional<Form> form;
  std::shared_ptr<const ReplyRules> rules;  // Null if it is all text.
  // A new message is a text of its own, which does not start with the space of its first word.
  bool starts_text = false;
};

// `resolved` is complete, and `thinking` is as its prompt leaves it.
absl::StatusOr<ReplyPlan> PlanReply(const GenerateRequest& request, const EngineRequest& resolved,
                                    const ModelFacts& model, const ChatSyntax& syntax,
                                    Thinking thinking);

}  // namespace sardine

#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "engine/runtime.h"
#include "server/service/types.h"

namespace sardine {

// What a reply must look like, and how it is read.
struct ReplyPlan {
  std::optional<Form> form;
  std::shared_ptr<const ReplyRules> rules;  // Null if it is all text.
  // A new message is a text of its own, which does not start with the space of its first word.
  bool starts_text = false;
  // If the whole reply must fit a form, the tokens that end it. Any other stop cuts it short.
  std::vector<int32_t> form_ends;
};

// `resolved` is complete, and `thinking` is as its prompt leaves it.
absl::StatusOr<ReplyPlan> PlanReply(const GenerateRequest& request, const EngineRequest& resolved,
                                    const ModelFacts& model, const ChatSyntax& syntax,
                                    Thinking thinking);

}  // namespace sardine

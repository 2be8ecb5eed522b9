// Makes a model end its thinking after so many tokens.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "engine/constraint.h"
#include "server/tools/reply_rules.h"

namespace sardine::tools {

// Gives a constraint that holds the one it is given too, which may be null.
using ConstraintWrapper = std::function<engine::Constraint::Ptr(engine::Constraint::Ptr)>;

// The rules let the reply think. The tokenizer must outlive the constraints.
ConstraintWrapper LimitThinking(int64_t max_tokens, const text::Tokenizer& tokenizer,
                                int32_t vocabulary, const std::shared_ptr<const ReplyRules>& rules);

}  // namespace sardine::tools

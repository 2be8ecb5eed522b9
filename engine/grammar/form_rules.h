// From a form to a grammar.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "engine/grammar/budget.h"
#include "engine/grammar/form.h"
#include "engine/grammar/grammar.h"
#include "engine/grammar/token_table.h"

namespace sardine::grammar {

// Bytes that two forms share only if they have the same grammar. An error if the form is past a
// limit on its size or depth.
absl::StatusOr<std::string> FormKey(const Form& form);

// `form` has a key.
absl::StatusOr<Grammar> CompileForm(const Form& form, const TokenTable& tokens, Budget& budget);

}  // namespace sardine::grammar

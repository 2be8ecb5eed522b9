#pragma once

#include "engine/grammar/parser.h"
#include "engine/grammar/token_table.h"
#include "kernels/token_mask.h"

namespace sardine::grammar {

// The tokens that may follow `state`. It is meaningless if that exhausts the parser.
kernels::TokenMask FindMask(Parser& parser, Parser::State state, const TokenTable& tokens,
                            Lead lead);

}  // namespace sardine::grammar

// The text that a format leaves no choice about.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "engine/grammar/parser.h"
#include "engine/grammar/token_table.h"

namespace sardine::grammar {

// How an output spaces its JSON. A format leaves that open, but a model keeps to one way.
class Spacing {
 public:
  void Read(std::string_view bytes);
  // What is likely to come next, if that is whitespace.
  std::string_view Likely() const;

 private:
  std::string after_colon_ = " ";
  std::string after_comma_ = " ";
  char last_ = 0;    // That is not whitespace.
  std::string gap_;  // The whitespace since.
};

// Up to `most` tokens that spell what must follow `state`, cut as a model would likely cut them.
std::vector<int32_t> FindForced(Parser& parser, Parser::State state, Spacing spacing,
                                const TokenTable& tokens, int32_t most);

}  // namespace sardine::grammar

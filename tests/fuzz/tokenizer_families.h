// A small tokenizer in the shape of each family of real ones.
#pragma once

#include <memory>
#include <vector>

#include "engine/text/tokenizer.h"

namespace sardine {

struct TokenizerFamily {
  std::unique_ptr<text::Tokenizer> tokenizer;
  // Whether decoding gives back a text that was encoded as plain.
  bool lossless = false;
};

// In none of them is the unknown token special.
std::vector<TokenizerFamily> TokenizerFamilies();

}  // namespace sardine

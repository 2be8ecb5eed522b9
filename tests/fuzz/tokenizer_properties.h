// What holds for every tokenizer that loads.
#pragma once

#include <random>
#include <string_view>

#include "engine/text/tokenizer.h"

namespace sardine {

// Encodes `text`, which may be any bytes, alone and as a pair, with limits and with plain ranges.
void CheckEncoding(const text::Tokenizer& tokenizer, std::string_view text,
                   std::minstd_rand& random);

// Decodes ids that `bytes` stand for, whole and as a stream with stop strings.
void CheckDecoding(const text::Tokenizer& tokenizer, std::string_view bytes,
                   std::minstd_rand& random);

}  // namespace sardine

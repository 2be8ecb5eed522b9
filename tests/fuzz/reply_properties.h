#pragma once

#include <random>
#include <string_view>

namespace sardine {

// Parses a model's reply, in valid UTF-8, under rules that are drawn: whole, and cut into pieces.
void CheckReplyParsing(std::string_view reply, std::minstd_rand& random);

}  // namespace sardine

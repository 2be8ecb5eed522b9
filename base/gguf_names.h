// What marks a GGUF file, and how the parts of a split one are named. Both the hub and the reader
// go by these.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace sardine {

inline constexpr std::string_view kGgufMagic = "GGUF";
inline constexpr int64_t kMaxGgufSplits = 1024;

// Whether it ends in ".gguf", in any case.
bool HasGgufName(std::string_view name);

// As "-00001-of-00003.gguf". Parts count from 1.
std::string GgufSplitSuffix(int64_t part, int64_t count);

// The files of the model that `name` starts: all the parts for a first one, and none for a later
// one. Any other name stands alone.
std::vector<std::string> GgufSplitsOf(const std::string& name);

}  // namespace sardine

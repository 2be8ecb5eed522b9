#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace sardine::net {

// Bits that nobody can predict. Thread-safe.
uint64_t RandomBits();

// The id that a client gave, if it is fit for a header and a log line, and otherwise a new one.
std::string RequestIdFrom(std::string_view given);

}  // namespace sardine::net

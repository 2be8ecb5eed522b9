// The byte-level alphabet: a visible character for each of the 256 bytes, so that any bytes can be
// a key in a JSON vocabulary.
#pragma once

#include <string>
#include <string_view>

namespace sardine::text {

// Appends the character for each byte.
void AppendByteLevel(std::string_view bytes, std::string& out);

// The bytes that valid UTF-8 spells. A token with any character outside the alphabet, as an added
// token may have, stands for itself.
std::string FromByteLevel(std::string_view token);

}  // namespace sardine::text

#include "base/utf8.h"

#include "gtest/gtest.h"

namespace sardine {
namespace {

// utf8proc writes the characters, and our own code reads them.
TEST(Utf8, EveryCharacterReadsBackAndNoSurrogateIsValid) {
  for (char32_t c = 0; c <= 0x10FFFF; ++c) {
    std::string text = "a";
    AppendChar(c, text);
    ASSERT_EQ(IsValidUtf8(text), c < 0xD800 || c > 0xDFFF);
    ASSERT_EQ(text.size(), 1 + CharSize(c));
    ASSERT_EQ(CountChars(text), 2);
    ASSERT_EQ(LastChar(text), c);
  }
}

}  // namespace
}  // namespace sardine

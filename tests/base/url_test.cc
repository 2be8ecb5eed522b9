#include "base/url.h"

#include <random>

#include "tests/support/status_matchers.h"

namespace sardine {
namespace {

TEST(Url, KeepsThePathAsItWasWrittenAndTakesNoOddSpelling) {
  const Url url = Url::Parse("HTTP://Example.COM:80/a/../%2e?b=%20").value_or(Url());
  EXPECT_EQ(url.Origin(), "http://example.com");
  EXPECT_EQ(url.target, "/a/../%2e?b=%20");
  EXPECT_EQ(Url::Parse("https://[::1]:8000?x").value_or(Url()).Origin(), "https://[::1]:8000");
  for (const char* odd : {"", "h/p", "http:/h/p", "http:///h/p", "http://u@h/", "http://@h/",
                          "http://h/p#", "http://h:x/", "http://h /", "file:///p", "null"}) {
    EXPECT_FALSE(Url::Parse(odd)) << odd;
  }
}

TEST(Url, LenientParsingFindsTheHostBehindAUser) {
  for (const char* text : {"http://a:1@b:2/p#f", "http://a@b:2/p", "http://:secret@b:2/p"}) {
    const Url url = Url::ParseLeniently(text).value_or(Url());
    EXPECT_EQ(url.Origin() + url.target, "http://b:2/p") << text;
    EXPECT_TRUE(url.has_user) << text;
  }
  EXPECT_FALSE(Url::ParseLeniently("http://b/a@c").value_or(Url{.has_user = true}).has_user);
  for (const char* hostless : {"", "b:2", "report.json", "http://", "file:///p"}) {
    EXPECT_FALSE(Url::ParseLeniently(hostless)) << hostless;
  }
}

TEST(Url, KeepsThePortOfAnUnknownSchemeAndTheZoneOfAnAddress) {
  for (const char* text : {"grpc://h:80", "grpc://[::1]:443", "http://[fe80::1%25eth0]:1"}) {
    EXPECT_EQ(Url::ParseLeniently(text).value_or(Url()).Origin(), text);
  }
}

TEST(QueryValue, IsTheFirstWithThatWholeName) {
  EXPECT_EQ(QueryValue("/p?xmodel=a&model=b%2Fc+d%2B&model=e", "model"), "b/c d+");
  for (const char* target : {"", "/p", "/p&model=a", "/p?", "/p?model", "/p?models=a"}) {
    EXPECT_EQ(QueryValue(target, "model"), "") << target;
  }
}

TEST(PercentEncoded, GivesOneSegmentThatDecodesToTheSameBytes) {
  EXPECT_EQ(PercentEncoded("a-._~/ %2F+é").value_or(""), "a-._~%2F%20%252F%2B%C3%A9");
  std::mt19937 random(1);
  for (int round = 0; round < 1000; ++round) {
    std::string bytes(random() % 12, '\0');
    for (char& byte : bytes) byte = static_cast<char>(random());
    ASSERT_OK_AND_ASSIGN(const std::string encoded, PercentEncoded(bytes));
    EXPECT_EQ(PercentDecoded(encoded), bytes);
    EXPECT_EQ(encoded.find_first_of("/?"), std::string::npos);
    EXPECT_EQ(Url::Parse("http://h/" + encoded).value_or(Url()).target, "/" + encoded);
  }
}

}  // namespace
}  // namespace sardine

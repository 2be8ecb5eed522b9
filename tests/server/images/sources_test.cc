// What a URL may be. tests/e2e/test_image_sources.py has the fetching.
#include <gtest/gtest.h>

#include <random>

#include "absl/strings/escaping.h"
#include "server/api/responses/response_store.h"
#include "server/images/download.h"
#include "server/images/inline_file.h"
#include "tests/server/images/test_images.h"
#include "tests/support/status_matchers.h"

namespace sardine::images {
namespace {

TEST(InlineFileTest, Base64SurvivesLineBreaksAndAnyPadding) {
  std::minstd_rand random(1);
  for (int round = 0; round < 500; ++round) {
    std::string file(random() % 40, '\0');
    for (char& byte : file) byte = static_cast<char>(random());
    std::string text = absl::Base64Escape(file);
    std::erase(text, '=');
    for (int i = 0; i < 3; ++i) text.insert(random() % (text.size() + 1), i % 2 ? "\r\n" : " ");
    text += std::string(random() % 5, '=') + (round % 2 ? "\n" : "");
    EXPECT_EQ(*FromUrl("DATA:image/jpg;name=a.jpg;Base64," + text).value().file, file);
  }
  for (const char* url : {"data:;base64,a", "data:;base64,a*aa", "data:;base64,aa==aaaa",
                          "data:image/png,aaaa", "data:image/png;base64"}) {
    EXPECT_FALSE(FromUrl(url).ok()) << url;
  }
}

TEST(DownloadTest, AHostIsListedOnlyAsItIsSpelt) {
  const Policy policy = {
      .allowed_domains = {"Pics.example", "b.example:8080", "c.example:443", "[::1]"}};
  EXPECT_OK(CheckPolicy(policy));
  for (const char* url : {"http://pics.example", "HTTPS://PICS.example:99/a?b#c", "http://[::1]:1/",
                          "http://b.example:8080/", "https://c.example/"}) {
    EXPECT_OK(AllowedUrl(policy, url).status()) << url;
  }
  for (const char* url :
       {"http://a.pics.example/", "http://pics.example.org/", "http://xpics.example/",
        "http://pics.example@a.example/", "http://u:p@pics.example/", "ftp://pics.example/",
        "http://a.example#@pics.example/", "http://a.example\\@pics.example/",
        "http://a.example/pics.example", "http:/pics.example", "http://pics.example/a\r\nb",
        "http://b.example/", "http://b.example:80801/", "http://c.example/"}) {
    EXPECT_FALSE(AllowedUrl(policy, url).ok()) << url;
  }
  for (const char* domain :
       {"", "*", "*.example", "http://a.example", "a.example/b", "u@a.example", "a b"}) {
    EXPECT_FALSE(CheckPolicy({.allowed_domains = {domain}}).ok()) << domain;
  }
}

TEST(ResponseStoreTest, TheTurnsOfAConversationCountTheirPictureOnce) {
  using api::responses::StoredResponse;
  api::responses::ResponseStore store({.bytes = 250'000});
  const auto showing = [](size_t bytes) {
    return StoredResponse{.conversation = {{Showing("user", {PngImage(1, 1, "a", bytes)})}}};
  };
  const StoredResponse first = showing(100'000);
  for (int turn = 0; turn < 9; ++turn) store.Put("", Cat(turn), first);
  store.Put("", "second", showing(100'000));
  store.Put("", "too large", showing(250'000));
  EXPECT_EQ(store.Find("", "too large"), nullptr);
  EXPECT_NE(store.Find("", "0"), nullptr);
  EXPECT_NE(store.Find("", "second"), nullptr);

  store.Put("", "third", showing(100'000));  // Only the last of the nine turns makes room.
  EXPECT_EQ(store.Find("", "0"), nullptr);
  EXPECT_NE(store.Find("", "second"), nullptr);
  EXPECT_NE(store.Find("", "third"), nullptr);
}

}  // namespace
}  // namespace sardine::images

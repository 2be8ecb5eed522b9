#include "server/net/site_policy.h"

#include "tests/support/status_matchers.h"

namespace sardine::net {
namespace {

TEST(SitePolicy, OnLoopbackWithNoKeyOnlyNamesThatNoStrangerControlsPass) {
  SitePolicy sites;
  sites.DescribeServer("Box.lan", /*loopback=*/true, /*guarded=*/false);
  ASSERT_OK(sites.SetHosts(" LLM.example.com:443, ,other"));
  for (const char* own : {"", "localhost", "LOCALHOST.:8000", "a.localhost", "127.0.0.1:1",
                          "[::1]:8000", "10.0.0.7", "box.lan:8000", "llm.example.com", "other"}) {
    EXPECT_TRUE(sites.AllowsHost(own)) << own;
  }
  for (const char* foreign :
       {"x", "localhost.example.com", "127.0.0.1.example.com", "xlocalhost", "a.llm.example.com",
        "example.com@localhost", "localhost/x", "[example.com]", "localhost, example.com", "."}) {
    EXPECT_FALSE(sites.AllowsHost(foreign)) << foreign;
  }
}

TEST(SitePolicy, BeyondLoopbackAnyNamePassesButItsPagesNeedAKey) {
  SitePolicy sites;
  sites.DescribeServer("0.0.0.0", /*loopback=*/false, /*guarded=*/false);
  EXPECT_TRUE(sites.AllowsHost("sardine.svc:8000"));
  EXPECT_TRUE(sites.AllowsOrigin("", "sardine.svc:8000"));
  EXPECT_TRUE(sites.AllowsOrigin("http://10.0.0.7:8000", "10.0.0.7:8000"));
  EXPECT_FALSE(sites.AllowsOrigin("http://rebound.example:8000", "rebound.example:8000"));
  sites.DescribeServer("0.0.0.0", /*loopback=*/false, /*guarded=*/true);
  EXPECT_TRUE(sites.AllowsOrigin("https://llm.example", "llm.example"));
  EXPECT_FALSE(sites.AllowsOrigin("https://llm.example:1", "llm.example"));
}

TEST(SitePolicy, AnOriginMatchesAsABrowserWritesIt) {
  SitePolicy sites;
  ASSERT_OK(sites.SetOrigins("HTTPS://App.example:443/,http://localhost:3000,tauri://localhost"));
  for (const char* named : {"https://app.example", "http://localhost:3000", "tauri://localhost"}) {
    EXPECT_TRUE(sites.SharesWith(named)) << named;
  }
  for (const char* other : {"", "null", "*", "http://app.example", "https://app.example:1",
                            "https://app.example.org", "http://localhost"}) {
    EXPECT_FALSE(sites.SharesWith(other)) << other;
  }
  for (const char* bad : {"app.example", "https://*.example", "https://a/b", "null"}) {
    EXPECT_THAT(ErrorOf(sites.SetOrigins(bad)), testing::HasSubstr(bad));
  }
  EXPECT_THAT(ErrorOf(sites.SetHosts("https://a")), testing::HasSubstr("names such as"));
}

}  // namespace
}  // namespace sardine::net

// What needs no server. Downloads are tested in tests/e2e/test_hub_*.py.
#include "engine/hub/hub.h"

#include "base/file_name.h"
#include "tests/support/status_matchers.h"
#include "tests/support/temp_dir.h"

namespace sardine::hub {
namespace {

using Environment = std::map<std::string, std::string>;
using ::testing::HasSubstr;

TEST(StaysInFolder, AcceptsOnlyPlainRelativeNames) {
  for (const char* name : {"a", "a/b.safetensors", ".hidden", "a..b", "...", "a b", "é"}) {
    EXPECT_TRUE(StaysInFolder(name)) << name;
  }
  for (const char* name :
       {"", ".", "..", "/a", "../a", "a/..", "a/../b", "a//b", "a/", "./a", "a\\b", "a\nb"}) {
    EXPECT_FALSE(StaysInFolder(name)) << name;
  }
  EXPECT_FALSE(StaysInFolder(std::string_view("..\0a", 4)));
}

TEST(HubOptionsFromEnvironment, TheMostSpecificVariablePlacesTheCache) {
  Environment environment;
  const auto cache_with = [&](const char* name, const char* value) {
    environment[name] = value;
    return HubOptionsFromEnvironment(environment).cache.string();
  };
  EXPECT_EQ(cache_with("HF_HOME", ""), "");
  EXPECT_EQ(cache_with("HOME", "/nowhere"), "/nowhere/.cache/huggingface/hub");
  EXPECT_EQ(cache_with("XDG_CACHE_HOME", "/nowhere/xdg"), "/nowhere/xdg/huggingface/hub");
  EXPECT_EQ(cache_with("HF_HOME", "~/hf"), "/nowhere/hf/hub");
  EXPECT_EQ(cache_with("HF_HUB_CACHE", "$HOME/a${HOME}b"), "/nowhere/a/nowhereb");
  EXPECT_EQ(cache_with("HF_HUB_CACHE", "/$UNSET/${HOME/~/$"), "/$UNSET/${HOME/~/$");
}

TEST(HubOptionsFromEnvironment, TheTokenVariableBeatsTheFile) {
  const TempDir home;
  home.Write("token", "from-login\n");
  Environment environment;
  const auto token_with = [&](const char* name, const std::string& value) {
    environment[name] = value;
    return HubOptionsFromEnvironment(environment).token;
  };
  EXPECT_EQ(token_with("HF_TOKEN", ""), "");
  EXPECT_EQ(token_with("HF_HOME", home.path()), "from-login");
  EXPECT_EQ(token_with("HF_TOKEN_PATH", home.Write("other", "from-path")), "from-path");
  EXPECT_EQ(token_with("HF_TOKEN", " from-variable\r\n"), "from-variable");
  EXPECT_EQ(token_with("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1"), "");
}

TEST(HubOptionsFromEnvironment, ReadsSwitchesAndTimeouts) {
  for (const char* value : {"1", "true", "On", "YES"}) {
    EXPECT_TRUE(HubOptionsFromEnvironment({{"HF_HUB_OFFLINE", value}}).offline) << value;
  }
  for (const char* value : {"", "0", "false", "soon", "-1"}) {
    const HubOptions options =
        HubOptionsFromEnvironment({{"HF_HUB_OFFLINE", value}, {"HF_HUB_DOWNLOAD_TIMEOUT", value}});
    EXPECT_FALSE(options.offline) << value;
    EXPECT_EQ(options.timeout.count(), 10'000) << value;
  }
  EXPECT_EQ(HubOptionsFromEnvironment({{"HF_HUB_DOWNLOAD_TIMEOUT", "7"}}).timeout.count(), 7'000);
}

TEST(ResolveModel, TellsFoldersFromIds) {
  const TempDir folder;
  const HubOptions options = {.cache = folder.path(), .offline = true};
  const auto error = [&](const std::string& model) {
    return ErrorOf(ResolveModel(model, options));
  };
  EXPECT_EQ(ResolveModel(folder.path().string(), options).value_or(""), folder.path());
  EXPECT_THAT(error(folder.Write("config.json", "{}")), HasSubstr("not a folder"));
  for (const char* model : {"", "./name", "../name", "~/name", "/name", "a/b/c", "org/"}) {
    EXPECT_THAT(error(model), HasSubstr("no such folder (")) << model;
  }
  for (const char* model :
       {"a b", "a--b", "org/a b", "org/a--b", "org/..", "-org/a", "org/a?b", "org/a."}) {
    EXPECT_THAT(error(model), HasSubstr("not a valid hub id")) << model;
  }
  for (const char* model : {"org/a@", "org/a@../b", "org/a@/b"}) {
    EXPECT_THAT(error(model), HasSubstr("not a valid revision")) << model;
  }
  for (const char* model : {"gpt2", "gpt2@v1", "org/a", "o-1/A_0.5B@v1.0", "org/a@refs/pr/1"}) {
    EXPECT_THAT(error(model), HasSubstr("offline (HF_HUB_OFFLINE): not in the cache")) << model;
  }
  EXPECT_THAT(ErrorOf(ResolveModel("org/a", {.offline = true})), HasSubstr("set HF_HOME"));
}

}  // namespace
}  // namespace sardine::hub

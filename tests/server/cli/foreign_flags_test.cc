#include "server/cli/foreign_flags.h"

#include <gmock/gmock.h>

#include <random>
#include <set>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "server/cli/foreign_flag_table.h"
#include "server/cli/settings.h"

namespace sardine::cli {
namespace {

std::vector<std::string> WordsOf(std::string_view line) {
  return absl::StrSplit(std::string(line), ' ', absl::SkipEmpty());
}

std::string Translated(std::string_view line) {
  const absl::StatusOr<TranslatedFlags> ours = TranslateFlags(WordsOf(line));
  return ours.ok() ? absl::StrJoin(ours->arguments, " ") : std::string(ours.status().message());
}

TEST(ForeignFlags, EachFormOfAFlagIsRead) {
  EXPECT_EQ(Translated("--max_num_seqs 4 -np=5 --max_seqs 6"),
            "--max-seqs=4 --max-seqs=5 --max-seqs 6");
  EXPECT_EQ(Translated("-fa m -fa off -hf a/b:Q4_0"), "m a/b:Q4_0");
  EXPECT_EQ(Translated("--max-model-len 1.5k -c 0"), "--max-model-len=1500");
  EXPECT_EQ(Translated("-ub 8 -b 64"), "--max-batch-tokens=64 --max-batch-tokens=8");
  EXPECT_EQ(Translated("-ngl 0 -v"), "--device=cpu --log-level=debug");
  EXPECT_EQ(Translated("--port"), "--port needs a value");
}

TEST(ForeignFlags, AdaptersAndImagesAreRead) {
  EXPECT_EQ(
      Translated(R"(m --lora-modules a=b {"name":"c","path":"d"} --enable-lora --max-loras 4)"),
      "m --lora=a=b --lora=c=d");
  EXPECT_EQ(Translated(R"(--limit-mm-per-prompt {"image":4,"video":0})"), "--max-images=4");
  EXPECT_EQ(Translated("--limit-mm-per-prompt image=2,video=1"), "--max-images=2");
  EXPECT_EQ(Translated(R"(--limit-mm-per-prompt {"video":0} --no-mmproj)"), "--max-images=0");
}

TEST(ForeignFlags, AValueIsNeverTakenForAFlag) {
  for (const char* line : {"--api-key -c m", "--config --jinja", "--api-key=a_b m_1", "-- -c -m"}) {
    EXPECT_EQ(Translated(line), line);
  }
}

TEST(ForeignFlags, TheTableLeadsToOurSettingsAndHidesNone) {
  std::set<std::string> ours = {"MODEL", ""};
  for (const SettingSpec& spec : SettingSpecs()) ours.insert("--" + spec.name);
  ours.erase("--model");  // It is no flag of ours.
  std::set<std::string> seen;
  for (const ForeignFlag& flag : ForeignFlags()) {
    EXPECT_TRUE(ours.contains(std::string(flag.ours.substr(0, flag.ours.find('='))))) << flag.ours;
    for (const std::string& name : WordsOf(flag.names)) {
      EXPECT_TRUE(seen.insert(name).second) << name;
      EXPECT_TRUE(!ours.contains(name) || (flag.ours == name && flag.values.ends_with('*')))
          << name;
    }
  }
}

TEST(ForeignFlags, WhatHasBeenTranslatedStaysAsItIs) {
  std::vector<std::string> words =
      WordsOf("m 1 0 auto f16 half 8K -1 [\"a\"] --host --no-model -- -");
  const size_t values = words.size();
  for (const ForeignFlag& flag : ForeignFlags()) words.push_back(WordsOf(flag.names).back());
  std::mt19937 random(3);
  int translated = 0;
  for (int round = 0; round < 2000; ++round) {
    std::vector<std::string> line(random() % 6);
    for (std::string& word : line) word = words[random() % (random() % 2 ? values : words.size())];
    const absl::StatusOr<TranslatedFlags> once = TranslateFlags(line);
    if (!once.ok()) continue;
    ++translated;
    const absl::StatusOr<TranslatedFlags> twice = TranslateFlags(once->arguments);
    ASSERT_TRUE(twice.ok()) << absl::StrJoin(line, " ");
    EXPECT_EQ(absl::StrJoin(twice->arguments, " "), absl::StrJoin(once->arguments, " "))
        << absl::StrJoin(line, " ");
  }
  EXPECT_GT(translated, 500);
}

}  // namespace
}  // namespace sardine::cli

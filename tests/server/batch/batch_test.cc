// A batch's files under changes and damage, with an API that only echoes.

#include <fstream>
#include <random>
#include <set>

#include "base/status.h"
#include "server/api/errors.h"
#include "server/batch/batch_run.h"
#include "server/batch/repeat_finder.h"
#include "tests/support/status_matchers.h"
#include "tests/support/temp_dir.h"

namespace sardine::batch {
namespace {

using ::testing::HasSubstr;

class BatchFiles : public testing::Test, api::LocalApi {
 protected:
  static std::string Lines(int count, char letter) {
    std::string text;
    for (int i = 0; i < count; ++i) {
      text += Cat(R"({"prompt": ")", std::string(40, letter), i, "\"}\n");
    }
    return text;
  }

  http::ErrorFormat ErrorFormatOf(const http::HttpRequest& /*header*/) const override {
    return api::DefaultErrorFormat();
  }

  void HandleRecorded(http::HttpRequest request, const std::shared_ptr<http::Responder>& responder,
                      std::shared_ptr<service::Recorder> /*recorder*/) override {
    if (++asked_ == 1 && at_first_request_) at_first_request_();
    responder->Reply(std::move(request.body));
  }

  absl::Status RunToEnd() {
    asked_ = 0;
    ASSIGN_OR_RETURN(const auto run, BatchRun::Open(input_, output_, {"m"}));
    RETURN_IF_ERROR(run->UseModel({{"", {1, 2}}}));
    RETURN_IF_ERROR(run->Answer(*this, 16, [] {}));
    return run->Finish();
  }

  std::string Output() const { return ReadFile(output_, 1 << 30).value(); }

  const TempDir dir_;
  const std::filesystem::path input_ = dir_.path() / "in";
  const std::filesystem::path output_ = dir_.path() / "out";
  std::function<void()> at_first_request_;
  int asked_ = 0;
};

TEST_F(BatchFiles, AnyChangeToTheInputFailsTheRunAndTheOldInputResumes) {
  constexpr int kLines = 14'000;  // Well past what is read ahead.
  const std::string old = Lines(kLines, 'a');
  std::string first_changed = old;
  first_changed[20] = 'b';
  const std::function<void()> changes[] = {
      [&] { dir_.Write("in", Lines(kLines, 'b')); }, [&] { dir_.Write("in", first_changed); },
      [&] { dir_.Write("in", ""); }, [&] { std::ofstream(input_, std::ios::app) << Lines(1, 'b'); },
      [&] { std::filesystem::rename(dir_.Write("new", Lines(kLines, 'b')), input_); }};
  for (const auto& change : changes) {
    dir_.Write("in", old);
    dir_.Write("out", "");
    at_first_request_ = change;
    EXPECT_THAT(ErrorOf(RunToEnd()), HasSubstr("was changed during the batch"));
    EXPECT_EQ(Output().find("bbbbbbbbbbbbbbbbbbbb"), std::string::npos);
    at_first_request_ = nullptr;
    dir_.Write("in", old);
    EXPECT_OK(RunToEnd());
    EXPECT_LT(asked_, kLines / 2);
  }
}

TEST_F(BatchFiles, TheSameBytesWrittenAgainAreNoChange) {
  dir_.Write("in", Lines(9, 'a'));
  at_first_request_ = [&] { std::filesystem::rename(dir_.Write("new", Lines(9, 'a')), input_); };
  EXPECT_OK(RunToEnd());
}

TEST_F(BatchFiles, AnOutputThatIsReplacedOrCutFailsTheRun) {
  const std::function<void()> changes[] = {
      [&] { std::filesystem::rename(dir_.Write("new", ""), output_); },
      [&] { std::filesystem::remove(output_); }, [&] { dir_.Write("out", ""); }};
  for (const auto& change : changes) {
    dir_.Write("out", "");
    dir_.Write("in", Lines(3, 'a'));
    at_first_request_ = nullptr;
    ASSERT_OK(RunToEnd());
    dir_.Write("in", Lines(6, 'a'));
    at_first_request_ = change;
    EXPECT_THAT(ErrorOf(RunToEnd()), HasSubstr("out was changed during the batch"));
  }
}

TEST_F(BatchFiles, ZerosAndCutsCostOnlyTheLinesThatTheyTouch) {
  constexpr int kLines = 30;
  dir_.Write("in", Lines(kLines, 'a'));
  ASSERT_OK(RunToEnd());
  const std::string whole = Output();
  std::minstd_rand random(1);
  for (int round = 0; round < 100; ++round) {
    std::string damaged = whole;
    // Some lines are spared, since zeros among no results at all are somebody else's file.
    const size_t begin = random() % (whole.size() / 3);
    const size_t size = random() % 2 == 0 ? 0 : random() % (whole.size() / 4);
    damaged.replace(begin, size, size, '\0');
    damaged.resize(whole.size() - random() % (whole.size() / 4));
    damaged.append(random() % 2 * 4096, '\0');
    int spared = 0;
    for (size_t at = 0, end = 0; at < whole.size(); at = end) {
      end = whole.find('\n', at) + 1;
      const size_t from = at == 0 ? 0 : at - 1;
      const bool same =
          damaged.compare(std::min(from, damaged.size()), end - from, whole, from, end - from) == 0;
      spared += same ? 1 : 0;
    }
    dir_.Write("out", damaged);
    ASSERT_OK(RunToEnd());
    EXPECT_EQ(asked_, kLines - spared);
    ASSERT_EQ(Output(), whole);
  }
}

TEST(RepeatFinder, AgreesWithASetOnAListThatGoesToDisk) {
  constexpr int kPlaces = 150'000;
  const TempDir dir;
  RepeatFinder finder(dir.path() / "out");
  std::minstd_rand random(1);
  std::set<uint64_t> seen;
  std::vector<bool> expected;
  for (int place = 0; place < kPlaces; ++place) {
    const uint64_t value = place % 7 == 0 ? 5 : random() % kPlaces;
    expected.push_back(!seen.insert(value).second);
    ASSERT_OK(finder.Add(Cat(value), place));
  }
  ASSERT_OK_AND_ASSIGN(const std::vector<bool> repeats, finder.Repeats(kPlaces));
  EXPECT_TRUE(repeats == expected);
  EXPECT_TRUE(std::filesystem::is_empty(dir.path()));
}

}  // namespace
}  // namespace sardine::batch

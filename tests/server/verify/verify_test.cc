// The files of `sardine verify`, with an API that only echoes.

#include <algorithm>
#include <random>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "server/api/errors.h"
#include "server/verify/json_difference.h"
#include "server/verify/verify_run.h"
#include "tests/support/status_matchers.h"
#include "tests/support/temp_dir.h"

namespace sardine::verify {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

std::string DifferenceOf(std::string_view claimed, std::string_view actual) {
  const auto excuse = [](std::string_view pattern, const Json&, const Json&) {
    return pattern == "a.free";
  };
  const std::optional<Difference> found =
      FirstDifference(Json::Parse(claimed, "").value(), Json::Parse(actual, "").value(), excuse);
  return found ? found->Describe() : "none";
}

TEST(JsonDifference, SpellingAndTheOrderOfMembersMakeNone) {
  EXPECT_EQ(
      DifferenceOf(R"({"b": [1, 1e-1, -0], "a": "\u00e9"})", R"({"a":"é","b":[1.0,0.1,-0.0]})"),
      "none");
  EXPECT_EQ(DifferenceOf(R"({"a": [{"free": 1}]})", R"({"a": [{"free": 2}]})"), "none");
}

TEST(JsonDifference, SaysWhereAndWhat) {
  const std::vector<std::array<const char*, 3>> cases = {
      {R"({"free": 1})", R"({"free": 2})", "free is 1, and the model gives 2"},
      {R"({"a": [1]})", R"({"a": [1, 2]})", "a[1] is missing, and the model gives 2"},
      {R"({"a": [1, 2]})", R"({"a": [1]})", "a[1] is 2, and the model gives none"},
      {R"({})", R"({"a": null})", "a is missing, and the model gives null"},
      {R"({"a\n": null})", R"({})", R"(["a\n"] is null, and the model gives none)"},
      {R"({"a": "1"})", R"({"a": 1})", R"(a is "1", and the model gives 1)"},
      {R"({"a": 0.0})", R"({"a": -0.0})", "a is 0.0, and the model gives -0.0"},
      {R"({"a": 9007199254740993})", R"({"a": 9007199254740992})", "a is 9007199254740993, and"},
      {R"({"a": "abé"})", R"({"a": "abè"})", "a after 2 bytes is"}};
  for (const auto& [claimed, actual, message] : cases) {
    EXPECT_THAT(DifferenceOf(claimed, actual), testing::StartsWith(message));
  }
}

class VerifyFiles : public testing::Test, api::LocalApi {
 protected:
  http::ErrorFormat ErrorFormatOf(const http::HttpRequest& /*header*/) const override {
    return api::DefaultErrorFormat();
  }

  void HandleRecorded(http::HttpRequest request, const std::shared_ptr<http::Responder>& responder,
                      std::shared_ptr<service::Recorder> /*recorder*/) override {
    if (at_next_request_) std::exchange(at_next_request_, nullptr)();
    responder->Reply(std::move(request.body));
  }

  // Gives the lines of the output.
  std::vector<std::string> Answer(int count) {
    std::string requests;
    for (int i = 1; i <= count; ++i) requests += Cat(R"({"prompt": "p)", i, "\"}\n");
    dir_.Write("in", requests);
    const auto run = batch::BatchRun::Open(input_, output_, {"m"}).value();
    EXPECT_OK(run->Answer(*this, 16, [] {}));
    EXPECT_OK(run->Finish());
    return absl::StrSplit(ReadFile(output_, 1 << 30).value(), '\n', absl::SkipEmpty());
  }

  absl::StatusOr<Tally> Verify(const std::vector<std::string>& results) {
    dir_.Write("out", absl::StrJoin(results, "\n"));
    findings_.clear();
    const auto report = [&](const std::string& line) {
      findings_.push_back(line.substr(dir_.path().string().size() + 1));
    };
    ASSIGN_OR_RETURN(const auto run,
                     VerifyRun::Open(input_, output_, {{"m"}, false, dir_.path(), report}));
    ModelFacts model = {.text_of = [](int32_t) { return ""; }};
    model.variants.try_emplace("");
    RETURN_IF_ERROR(run->Check(*this, model, 16, [] {}));
    return run->tally();
  }

  const TempDir dir_;
  const std::filesystem::path input_ = dir_.path() / "in";
  const std::filesystem::path output_ = dir_.path() / "out";
  std::function<void()> at_next_request_;
  std::vector<std::string> findings_;
};

TEST_F(VerifyFiles, ResultsAreFoundInAnyOrderAndFindingsComeInThatOfTheRequests) {
  constexpr int kLines = 17'000;  // More than twice what is read ahead.
  std::vector<std::string> results = Answer(kLines);
  for (const int place : {8191, 8192, 8193, kLines}) {
    std::string& line = results[place - 1];
    line[line.find(Cat("\"p", place)) + 1] = 'q';
  }
  results.erase(results.begin() + 9999);
  std::shuffle(results.begin(), results.end(), std::minstd_rand(1));
  ASSERT_OK_AND_ASSIGN(const Tally tally, Verify(results));
  EXPECT_EQ(tally.passed, kLines - 5);
  const auto wrong = [&](int place) {
    const std::string text = Cat("\"q", place, "\"");
    const auto line = std::ranges::find_if(
        results, [&](const std::string& each) { return each.find(text) != std::string::npos; });
    return Cat("out:", line - results.begin() + 1, ": request ", place,
               ": response.body.prompt is ", text, ", and the model gives \"p", place, "\"");
  };
  EXPECT_THAT(findings_, ElementsAre(wrong(8191), wrong(8192), wrong(8193),
                                     "in:10000: request 10000 has no result", wrong(kLines)));
}

TEST_F(VerifyFiles, AFileThatChangesMeanwhileFailsTheCheck) {
  const std::vector<std::string> results = Answer(3);
  ASSERT_OK_AND_ASSIGN(const Tally tally, Verify(results));
  EXPECT_EQ(tally.passed, 3);
  for (const char* name : {"out", "in"}) {
    at_next_request_ = [&] { std::filesystem::rename(dir_.Write("new", "x"), dir_.path() / name); };
    EXPECT_THAT(ErrorOf(Verify(results)), HasSubstr(Cat(name, " was changed during the check")));
  }
}

}  // namespace
}  // namespace sardine::verify

// What the harness sends: random workloads, files, and arrival times.
#include <gmock/gmock.h>

#include <cmath>
#include <numeric>
#include <set>

#include "server/bench/request_file.h"
#include "server/bench/workload.h"

namespace sardine::bench {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

Workload RandomIds(const char* prompt, const char* output = "8") {
  return {.seed = 1,
          .output_tokens = Lengths::Parse(output).value(),
          .prompt_tokens = Lengths::Parse(prompt).value(),
          .vocab = 30000};
}

std::vector<Request> RequestsOf(const Workload& workload, uint32_t run, int32_t count) {
  std::vector<Request> requests;
  const absl::Status status = MakeRequests(workload, run, count, [&](const Request& request) {
    requests.push_back(request);
    return absl::OkStatus();
  });
  EXPECT_TRUE(status.ok()) << status;
  return requests;
}

const TokenIds& IdsOf(const Request& request) { return std::get<TokenIds>(request.prompts[0]); }

std::pair<double, double> MeanAndVariance(const std::vector<double>& values) {
  const double mean = std::accumulate(values.begin(), values.end(), 0.0) / values.size();
  const double squares = std::inner_product(values.begin(), values.end(), values.begin(), 0.0);
  return {mean, squares / values.size() - mean * mean};
}

TEST(Workload, ASeedRepeatsAndAnotherRunKeepsOnlyTheLengths) {
  Workload workload = RandomIds("uniform:5,40", "uniform:1,9");
  const std::vector<Request> first = RequestsOf(workload, 0, 30);
  EXPECT_EQ(first, RequestsOf(workload, 0, 30));
  const std::vector<Request> second = RequestsOf(workload, 1, 30);
  for (size_t i = 0; i < first.size(); ++i) {
    EXPECT_EQ(IdsOf(first[i]).size(), IdsOf(second[i]).size());
    EXPECT_EQ(first[i].max_tokens, second[i].max_tokens);
    EXPECT_NE(IdsOf(first[i]), IdsOf(second[i]));
  }
  workload.seed = 2;
  EXPECT_NE(first, RequestsOf(workload, 0, 30));
}

TEST(Workload, LengthsFollowTheirDistribution) {
  std::set<int32_t> outputs;
  std::vector<double> logs;
  for (const Request& request :
       RequestsOf(RandomIds("lognormal:4,0.5,8", "uniform:3,6"), 0, 2000)) {
    outputs.insert(request.max_tokens);
    logs.push_back(std::log(IdsOf(request).size() - 8 + 0.5));
  }
  EXPECT_THAT(outputs, ElementsAre(3, 4, 5, 6));
  const auto [mean, variance] = MeanAndVariance(logs);
  EXPECT_NEAR(mean, 4, 0.04);
  EXPECT_NEAR(variance, 0.25, 0.03);
  for (const Request& request : RequestsOf(RandomIds("lognormal:9,1,0,20"), 0, 20)) {
    EXPECT_EQ(IdsOf(request).size(), 20);
  }
}

TEST(Workload, BadLengthsAreRefused) {
  for (const char* text : {"", "0", "-1", "1.5", "1,2", "5000000", "uniform:9,3", "uniform:1",
                           "lognormal:1", "lognormal:nan,1", "lognormal:1,-1", "normal:1,2"}) {
    EXPECT_FALSE(Lengths::Parse(text).ok()) << text;
  }
}

TEST(Workload, APrefixIsSharedWithinARunAlone) {
  Workload workload = RandomIds("4");
  workload.shared_prefix = 20;
  std::set<TokenIds> prefixes;
  std::set<TokenIds> prompts;
  const auto note = [&](const Request& request) {
    prefixes.emplace(IdsOf(request).begin(), IdsOf(request).end() - 4);
    prompts.insert(IdsOf(request));
    return absl::OkStatus();
  };
  ASSERT_TRUE(MakeRequests(workload, 0, 5, note).ok());
  ASSERT_TRUE(MakeRequests(workload, 1, 5, note).ok());
  ASSERT_TRUE(MakeWarmUp(workload, 5, note).ok());
  EXPECT_EQ(prefixes.size(), 3);
  EXPECT_EQ(prefixes.begin()->size(), 20);
  EXPECT_EQ(prompts.size(), 15);
}

TEST(Workload, AFileGoesOnceAsItIsAndThenWithNewBeginnings) {
  Workload workload = RandomIds("1", "7");
  workload.file = {{"one", 3}, {"two"}};
  const std::vector<Request> requests = RequestsOf(workload, 0, 3);
  EXPECT_EQ(requests[0], (Request{Api::kCompletions, {"one"}, 3}));
  EXPECT_EQ(requests[1], (Request{Api::kCompletions, {"two"}, 7}));
  EXPECT_THAT(std::get<std::string>(requests[2].prompts[0]), testing::EndsWith(" one"));
}

TEST(Workload, ARequestMadeOnItsOwnIsThatOfTheWholeRun) {
  for (const Api api : {Api::kCompletions, Api::kChat, Api::kEmbeddings, Api::kRerank}) {
    Workload workload = RandomIds("uniform:1,9", "uniform:1,99");
    workload.api = api;
    workload.words = api != Api::kCompletions;
    workload.batch = Generates(api) ? 1 : 3;
    workload.query_tokens = Lengths::Parse("uniform:4,8").value();
    const std::vector<Request> requests = RequestsOf(workload, 2, 20);
    std::set<std::string> queries;
    for (int i = 0; i < 20; ++i) {
      EXPECT_EQ(NthRequest(workload, 2, i), requests[i]);
      queries.insert(requests[i].query);
    }
    EXPECT_EQ(queries.size(), api == Api::kRerank ? 20 : 1);
  }
}

TEST(Workload, TooLargeARunIsRefusedBeforeAnyRequestIsMade) {
  const absl::Status status = MakeRequests(RandomIds("4000000"), 0, 1000000, [](const Request&) {
    return absl::InternalError("a request was made");
  });
  EXPECT_TRUE(absl::IsResourceExhausted(status)) << status;
}

// A gamma distribution's variance is its squared mean over its shape.
TEST(Arrivals, HaveTheRateAndTheBurstiness) {
  for (const double burstiness : {0.25, 1.0, 4.0}) {
    const std::vector<double> times = MakeArrivals(1, 40000, 50, burstiness);
    std::vector<double> gaps(times.size());
    std::adjacent_difference(times.begin(), times.end(), gaps.begin());
    const auto [mean, variance] = MeanAndVariance(gaps);
    EXPECT_GE(std::ranges::min(gaps), 0);
    EXPECT_NEAR(mean * 50, 1, 1e-3);
    EXPECT_NEAR(variance / (mean * mean) * burstiness, 1, 0.08);
  }
}

std::vector<Prompt> PromptsIn(std::string_view text, RequestFileOptions options = {}) {
  const absl::StatusOr<RequestFile> file = ParseRequestFile(text, "f", options);
  EXPECT_TRUE(file.ok()) << file.status();
  std::vector<Prompt> prompts;
  for (const FileRequest& line : file.value_or(RequestFile()).requests) {
    prompts.push_back(line.prompt);
  }
  return prompts;
}

TEST(RequestFile, ReadsAlikeHoweverItWasSaved) {
  for (const char* text : {"{\"prompt\": \"a\"}\n{\"prompt\": [1, 2]}\n",
                           "\xEF\xBB\xBF{\"prompt\": \"a\"}\r\n \r\n{\"prompt\": [1, 2]}",
                           "\n{\"prompt\": \"a\"}\r{\"prompt\": [1, 2]}\r",
                           " [{\"prompt\": \"a\"},\r\n {\"prompt\": [1, 2]}]\r\n"}) {
    EXPECT_THAT(PromptsIn(text), ElementsAre(Prompt("a"), Prompt(TokenIds{1, 2})));
  }
}

TEST(RequestFile, TakesTheFirstAnsweredQuestionOfAConversation) {
  const char* text = R"([
    {"conversations": [{"from": "gpt", "value": "Hello"}, {"from": "Human", "value": "Why?"},
                       {"from": "gpt", "value": "Twelve bytes"}, {"from": "human", "value": "So"}]},
    {"conversations": [{"from": "human", "value": "Anyone?"}]}])";
  const RequestFile file = ParseRequestFile(text, "f", {}).value();
  ASSERT_EQ(file.requests.size(), 1);
  EXPECT_EQ(file.requests[0].prompt, Prompt(Chat{{"user", "Why?"}}));
  EXPECT_EQ(file.requests[0].max_tokens, 3);
  EXPECT_THAT(file.notices, ElementsAre(HasSubstr("no answered question: 1")));
  EXPECT_THAT(PromptsIn(text, {.api = Api::kCompletions}), ElementsAre(Prompt("Why?")));
}

TEST(RequestFile, NamesTheKeysThatItDoesNotSend) {
  const char* text = R"({"messages": [{"role": "user", "content": "a", "name": "b"}], "n": 2})";
  EXPECT_THAT(ParseRequestFile(text, "f", {}).value().notices,
              ElementsAre(R"(f: keys that are not sent: "n", "name")"));
}

TEST(RequestFile, NamesABadLine) {
  for (const std::string line :
       {"{", "3", "{}", R"({"prompt": ""})", R"({"prompt": [-1]})", R"({"messages": []})",
        R"({"prompt": "a", "max_tokens": 0})", R"({"prompt": "a", "messages": [1]})"}) {
    const auto file = ParseRequestFile("{\"prompt\": \"a\"}\r\n\r\n" + line, "f", {});
    EXPECT_THAT(std::string(file.status().message()), testing::StartsWith("f:3")) << line;
  }
  EXPECT_EQ(ParseRequestFile("\n", "f", {}).status().message(), "f: holds no request");
}

}  // namespace
}  // namespace sardine::bench

// The input is read as each thing that `sardine bench` reads: a file of requests, a saved report, a
// distribution of lengths, and a server's reply.
//
// A file's requests must each make a body that is JSON. A report must open again once it is saved,
// and its page must be UTF-8. A reply must come to the same outcome however it is cut.
#include <string>
#include <vector>

#include "base/utf8.h"
#include "server/bench/openai.h"
#include "server/bench/report.h"
#include "server/bench/request_file.h"
#include "server/bench/sweep.h"
#include "tests/fuzz/fuzz.h"

namespace sardine {
namespace {

using bench::Api;

void CheckRequestFile(std::string_view input, std::optional<Api> api) {
  const auto file = bench::ParseRequestFile(input, "file", {api});
  if (!file.ok()) return;
  const bench::Workload workload = {
      .api = api.value_or(Api::kCompletions), .file = file->requests, .vocab = 100};
  for (int32_t i = 0; i < 2 * std::ssize(workload.file); ++i) {
    const bench::Request request = bench::NthRequest(workload, 0, i);
    const std::string body = bench::OpenAiBody(request, {});
    FUZZ_CHECK(!request.prompts.empty() && Json::Parse(body, "").ok(), body);
  }
}

void CheckReport(std::string_view input) {
  const auto runs = bench::ParseReport(input, "report");
  if (!runs.ok()) return;
  const std::string text = bench::ComparisonText(*runs) + bench::RunText(runs->front());
  FUZZ_CHECK(IsValidUtf8(text) && IsValidUtf8(bench::ReportPage(*runs)), text);
  CheckRefusal(bench::CheckLimits(*runs, 0.95));
  const auto again = bench::ParseReport(bench::ReportJson(*runs), "again");
  FUZZ_CHECK(again.ok() && again->size() == runs->size(), again.status().ToString());
}

bench::Outcome ReadReply(std::string_view input, Api api, size_t piece) {
  const bench::Body body = {.api = api, .inputs = 2};
  bench::Outcome outcome;
  bench::ReplyReader reader(body, 200, outcome);
  for (size_t at = 0; at < input.size() && reader.Feed(input.substr(at, piece), 1);) at += piece;
  reader.Finish("", 1);
  return outcome;
}

}  // namespace

void FuzzOne(std::string_view input) {
  CheckRequestFile(input, std::nullopt);
  CheckReport(input);
  if (const auto lengths = bench::Lengths::Parse(input); lengths.ok()) {
    FUZZ_CHECK(lengths->min <= lengths->max && lengths->max <= bench::kMaxTokens, input);
  }
  const size_t piece = 1 + RandomFrom(input)() % 16;
  for (const Api api : {Api::kCompletions, Api::kChat, Api::kEmbeddings, Api::kRerank}) {
    CheckRequestFile(input, api);
    const bench::Outcome whole = ReadReply(input, api, input.size());
    const bench::Outcome cut = ReadReply(input, api, piece);
    FUZZ_CHECK(whole.error == cut.error && whole.arrivals == cut.arrivals &&
                   whole.prompt_tokens == cut.prompt_tokens &&
                   whole.output_tokens == cut.output_tokens,
               whole.error, " against ", cut.error);
  }
}

}  // namespace sardine

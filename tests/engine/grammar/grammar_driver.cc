// grammar_driver FOLDER EOS
//
// With the tokenizer in FOLDER, answers each line of JSON on standard input with one on standard
// output. A request has a "schema" or a "regex", and may have:
//
//   "texts": [...]           "verdicts": for each, whether its tokenizations are let through:
//                            "always", "sometimes" or "never"
//   "walks": n, "seed": n    "walks": the ids of those of n random outputs that end within
//                            "max_tokens", each a text of its own
//   "outputs": [[ids]...]    "allowed": for each, how many of its ids come before one is blocked,
//                            and "nanoseconds": what each of those took, with the mask after it
//
// "loose": true goes with a schema. A failure is {"code": name, "error": message}.
#include <chrono>
#include <iostream>
#include <memory>
#include <random>
#include <string>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "base/status.h"
#include "engine/grammar/compiler.h"
#include "tests/engine/grammar/walks.h"

namespace sardine::grammar {
namespace {

absl::StatusOr<std::string> Verdicts(const Walker& walker, const engine::Constraint::Ptr& start,
                                     const Json& texts) {
  constexpr const char* kNames[] = {R"("never")", R"("sometimes")", R"("always")"};
  std::vector<std::string> verdicts;
  RETURN_IF_ERROR(texts.ForEach([&](const Json& each) {
    ASSIGN_OR_RETURN(const std::string text, each.String());
    ASSIGN_OR_RETURN(const Walker::Verdict verdict, walker.Judge(start, text));
    verdicts.emplace_back(kNames[static_cast<int>(verdict)]);
    return absl::OkStatus();
  }));
  return absl::StrJoin(verdicts, ",");
}

absl::StatusOr<std::string> Walks(const Walker& walker, const engine::Constraint::Ptr& start,
                                  const Json& request) {
  ASSIGN_OR_RETURN(const int64_t count, request["walks"].IntOr(0, 0, INT32_MAX));
  ASSIGN_OR_RETURN(const int64_t seed, request["seed"].IntOr(0, 0, INT32_MAX));
  ASSIGN_OR_RETURN(const int64_t max_tokens, request["max_tokens"].IntOr(400, 1, INT32_MAX));
  std::mt19937 random(seed);
  std::vector<std::string> walks;
  for (int64_t i = 0; i < count; ++i) {
    ASSIGN_OR_RETURN(const Walker::Walk walk, walker.Wander(start, max_tokens, random));
    if (walk.finished) walks.push_back(Cat("[", absl::StrJoin(walk.ids, ","), "]"));
  }
  return absl::StrJoin(walks, ",");
}

// As the engine follows a constraint.
absl::StatusOr<std::string> Replays(const engine::Constraint::Ptr& start, int32_t eos,
                                    const Json& outputs) {
  std::vector<int64_t> allowed;
  std::vector<int64_t> nanoseconds;
  RETURN_IF_ERROR(outputs.ForEach([&](const Json& ids) {
    engine::Constraint::Ptr point = start;
    allowed.push_back(0);
    return ids.ForEach([&](const Json& id) {
      ASSIGN_OR_RETURN(const int32_t token, id.Int(0, INT32_MAX));
      if (point != nullptr && !kernels::Allows(*point->allowed(), token)) point = nullptr;
      if (point != nullptr) ++allowed.back();
      if (point == nullptr || token == eos) return absl::OkStatus();
      const auto begin = std::chrono::steady_clock::now();
      engine::Constraint::Ptr next = point->QuicklyAfter(token);
      if (next == nullptr) {
        ASSIGN_OR_RETURN(next, point->After(token));
      }
      point = std::move(next);
      nanoseconds.push_back(
          std::chrono::nanoseconds(std::chrono::steady_clock::now() - begin).count());
      return absl::OkStatus();
    });
  }));
  return Cat(R"("allowed":[)", absl::StrJoin(allowed, ","), R"(],"nanoseconds":[)",
             absl::StrJoin(nanoseconds, ","), "]");
}

absl::StatusOr<std::string> Answer(const std::string& line, GrammarCompiler& compiler,
                                   const Walker& walker, int32_t eos) {
  ASSIGN_OR_RETURN(const Json request, Json::Parse(line, "request"));
  ASSIGN_OR_RETURN(const std::string regex, request["regex"].StringOr(""));
  const ResponseFormat format =
      request.Has("regex")
          ? ResponseFormat::Regex(regex, "regex")
          : ResponseFormat::Schema(request["schema"], "schema", request.Has("loose"));
  ASSIGN_OR_RETURN(const auto first, compiler.Start(format, /*starts_text=*/true, nullptr));
  ASSIGN_OR_RETURN(const std::string replays, Replays(first, eos, request["outputs"]));
  ASSIGN_OR_RETURN(const std::string walks, Walks(walker, first, request));
  std::string verdicts;
  if (request.Has("texts")) {
    ASSIGN_OR_RETURN(const auto within, compiler.Start(format, /*starts_text=*/false, nullptr));
    ASSIGN_OR_RETURN(verdicts, Verdicts(walker, within, request["texts"]));
  }
  return Cat(R"({"verdicts":[)", verdicts, R"(],"walks":[)", walks, "],", replays, "}");
}

std::string Failure(const absl::Status& status) {
  return Cat(R"({"code":")", absl::StatusCodeToString(status.code()), R"(","error":")",
             absl::StrReplaceAll(status.message(), {{"\\", "\\\\"}, {"\"", "\\\""}}), "\"}");
}

absl::Status Serve(const std::string& folder, int32_t eos) {
  ASSIGN_OR_RETURN(const std::unique_ptr<text::Tokenizer> tokenizer, text::Tokenizer::Load(folder));
  GrammarCompiler compiler(*tokenizer, tokenizer->size(), {eos});
  const Walker walker(*tokenizer, eos);
  for (std::string line; std::getline(std::cin, line);) {
    const absl::StatusOr<std::string> answer = Answer(line, compiler, walker, eos);
    std::cout << (answer.ok() ? *answer : Failure(answer.status())) << '\n' << std::flush;
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace sardine::grammar

int main(int argc, char** argv) {
  int32_t eos = 0;
  const absl::Status status = argc == 3 && absl::SimpleAtoi(argv[2], &eos)
                                  ? sardine::grammar::Serve(argv[1], eos)
                                  : sardine::Invalid("usage: grammar_driver FOLDER EOS");
  if (!status.ok()) std::cerr << status.message() << '\n';
  return status.ok() ? 0 : 1;
}

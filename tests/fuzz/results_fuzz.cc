// The input is a batch's output, for eight requests.
//
// Each line must be the result of one request or be reported. A result must pass against itself,
// and its transcript must read the same when it is written out again. Against the first result, one
// that passes must have the same text and tokens, and one that does not must be told why in one
// line.
#include <set>
#include <string>
#include <vector>

#include "base/utf8.h"
#include "server/batch/transcript_json.h"
#include "server/verify/judge.h"
#include "server/verify/result_index.h"
#include "tests/fuzz/fuzz.h"
#include "tests/support/temp_dir.h"

namespace sardine {
namespace {

constexpr int64_t kRequests = 8;

void CheckOneLine(const std::string& text) {
  FUZZ_CHECK(!text.empty() && IsValidUtf8(text) && text.find('\n') == std::string::npos, text);
}

std::vector<std::string> TextsOf(const verify::Claim& claim) {
  std::vector<std::string> texts;
  const auto add = [&](const Json& choice) {
    texts.push_back(choice["text"].String().value_or(""));
    texts.push_back(choice["message"]["content"].String().value_or(""));
    return absl::OkStatus();
  };
  claim.body()["choices"].ForEach(add).IgnoreError();
  return texts;
}

void CheckClaim(const verify::Claim& claim, const verify::Claim& first, bool has_new_seed) {
  const auto text_of = [](int32_t token) { return std::string_view("abcé").substr(token % 5, 1); };
  const verify::Finding own = verify::Judge(claim, {claim}, text_of);
  FUZZ_CHECK((own.verdict == verify::Verdict::kPassed) != claim.repeats_key, own.why);

  const service::Transcript replayed = claim.ToReplay();
  JsonWriter json;
  batch::WriteTranscript(replayed, json.BeginObject());
  const std::string written = json.EndObject().Take();
  const auto again = batch::ReadTranscript(Json::Parse(written, "").value()["transcript"]);
  FUZZ_CHECK(again.ok() && *again == replayed, written);

  // The first result as it would be in this one's place.
  JsonWriter moved;
  moved.BeginObject().MembersOf(first.json).Key("id").Value(claim.json["id"]).EndObject();
  const verify::Claim actual = verify::Claim::Parse(moved.Take()).value();
  const verify::Finding finding = verify::Judge(claim, {actual, has_new_seed}, text_of);
  if (finding.verdict != verify::Verdict::kPassed) return CheckOneLine(finding.why);
  const auto& tokens = claim.transcript.tokens;
  FUZZ_CHECK(TextsOf(claim) == TextsOf(first), claim.json.Compact());
  FUZZ_CHECK(tokens.empty() || tokens == first.transcript.tokens, claim.json.Compact());
}

}  // namespace

void FuzzOne(std::string_view input) {
  static const TempDir dir;
  batch::InputFile file(File::Open(dir.Write("out", input)).value(), "was changed");
  verify::ResultIndex index(file);
  std::set<int64_t> accounted;  // Lines' numbers.
  const absl::Status built = index.Build(kRequests, [&](int64_t number, const std::string& why) {
    CheckOneLine(why);
    accounted.insert(number);
  });
  CheckRefusal(built);
  if (!built.ok()) return;

  std::optional<verify::Claim> first;
  for (int64_t place = 1; place <= kRequests; ++place) {
    const std::optional<verify::Location>& line = index.Find(place);
    if (!line) continue;
    accounted.insert(line->number);
    const absl::StatusOr<verify::Claim> claim = verify::Claim::Parse(index.Read(*line).value());
    CheckRefusal(claim.status());
    if (!claim.ok()) continue;
    FUZZ_CHECK(claim->id.place == place || claim->repeats_key, claim->json.Compact());
    if (!first) first = *claim;
    CheckClaim(*claim, *first, /*has_new_seed=*/place % 2 == 0);
  }
  batch::LineReader reader(file.file(), input.size());
  for (batch::Line line; reader.Next(line).value();) {
    FUZZ_CHECK(accounted.contains(line.number), line.text);
  }
}

}  // namespace sardine

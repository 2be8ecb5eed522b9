#include "server/verify/judge.h"

#include <algorithm>
#include <optional>
#include <span>
#include <vector>

#include "absl/strings/numbers.h"
#include "base/status.h"
#include "server/batch/input_scan.h"
#include "server/verify/json_difference.h"

namespace sardine::verify {
namespace {

using Patterns = std::vector<std::string_view>;

constexpr std::string_view kFingerprint = "response.body.system_fingerprint";
constexpr std::string_view kSeeds[] = {"response.body.seed", "response.body.choices.seed"};
constexpr std::string_view kCallIds[] = {"response.body.choices.message.tool_calls.id",
                                         "response.body.output.call_id"};
// What the results of earlier releases lack.
constexpr std::string_view kMayBeMissing[] = {"transcript",
                                              "transcript.seeds",
                                              "transcript.time",
                                              "transcript.token_ids",
                                              "response.body.seed",
                                              "response.body.choices.seed",
                                              "response.body.choices.message.reasoning",
                                              "response.body.usage.completion_tokens_details"};
constexpr std::string_view kVaryingIntegers[] = {
    "error.line",
    "response.body.created",
    "response.body.created_at",
    "response.body.completed_at",
    "response.body.usage.prompt_tokens_details.cached_tokens",
    "response.body.usage.input_tokens_details.cached_tokens"};

bool IsAmong(std::span<const std::string_view> patterns, std::string_view pattern) {
  return std::ranges::count(patterns, pattern) > 0;
}

bool VariesBetweenRuns(std::string_view pattern, const Json& claimed, const Json& actual) {
  const bool strings = claimed.IsString() && actual.IsString();
  if (pattern == "response.body.id" || pattern == "response.body.output.id") return strings;
  if (pattern == "response.body.model") {
    return strings && batch::PlainName(*claimed.String()) == batch::PlainName(*actual.String());
  }
  return claimed.IsInteger() && actual.IsInteger() && IsAmong(kVaryingIntegers, pattern);
}

// `unjudged` are patterns to pass over.
std::optional<Difference> Compare(const Claim& claim, const Rerun& rerun,
                                  const Patterns& unjudged) {
  const Claim& actual = rerun.result;
  const auto excuse = [&](std::string_view pattern, const Json& claimed, const Json& given) {
    return (claimed.IsNull() && IsAmong(kMayBeMissing, pattern)) || IsAmong(unjudged, pattern) ||
           (rerun.has_new_seed && IsAmong(kSeeds, pattern)) ||
           VariesBetweenRuns(pattern, claimed, given);
  };
  return FirstDifference(claim.json, actual.json, excuse);
}

std::string TokenAt(std::span<const int32_t> tokens, size_t index, const TokenText& text_of,
                    const char* at_end) {
  if (index >= tokens.size()) return at_end;
  return Cat(tokens[index], " ", Quote(text_of(tokens[index])));
}

std::optional<std::string> FirstWrongToken(const service::Transcript& claimed,
                                           const service::Transcript& actual,
                                           const TokenText& text_of) {
  for (size_t i = 0; i < std::min(claimed.tokens.size(), actual.tokens.size()); ++i) {
    const std::vector<int32_t>& theirs = claimed.tokens[i];
    const std::vector<int32_t>& ours = actual.tokens[i];
    if (theirs == ours) continue;
    const size_t at = std::ranges::mismatch(theirs, ours).in1 - theirs.begin();
    return Cat("token ", at, " of choice ", i, " is ", TokenAt(theirs, at, text_of, "missing"),
               ", and the model gives ", TokenAt(ours, at, text_of, "none"));
  }
  return std::nullopt;
}

// For a difference in a choice's text, the model's token at which that starts. Empty where the text
// is not simply its tokens' bytes.
std::string TokenOfText(const Difference& difference, const service::Transcript& actual,
                        const TokenText& text_of) {
  constexpr std::string_view kChoices = "response.body.choices[";
  const std::string& path = difference.path;
  const bool in_text = path.ends_with("].text") || path.ends_with("content");
  if (!in_text || !path.starts_with(kChoices) || !difference.actual) return "";
  const std::string index = path.substr(kChoices.size(), path.find(']') - kChoices.size());
  size_t choice = 0;
  if (!absl::SimpleAtoi(index, &choice) || choice >= actual.tokens.size()) return "";

  const std::vector<int32_t>& tokens = actual.tokens[choice];
  std::string bytes;
  for (const int32_t token : tokens) bytes += text_of(token);
  const std::string text = difference.actual->String().value_or("");
  const size_t common = difference.CommonBytes();
  size_t start = text.empty() ? std::string::npos : bytes.find(text);
  if (start == std::string::npos && common > 0 && bytes.starts_with(text.substr(0, common)))
    start = 0;
  if (start == std::string::npos) return "";
  size_t end = 0;
  for (size_t i = 0; i < tokens.size(); ++i) {
    end += text_of(tokens[i]).size();
    if (end > start + common) return Cat(", from its token ", i, " on");
  }
  return "";
}

std::string OutcomeOf(const Claim& result) {
  return result.failed() ? Cat("the error ", result.json["error"]["code"].Brief()) : "an answer";
}

// The difference that says the most. Ids and fingerprints are left for later.
std::optional<std::string> WrongAnswer(const Claim& claim, const Rerun& rerun,
                                       const TokenText& text_of) {
  const Claim& actual = rerun.result;
  if (claim.failed() != actual.failed()) {
    return Cat("it is ", OutcomeOf(claim), ", and the model gives ", OutcomeOf(actual));
  }
  if (const auto token = FirstWrongToken(claim.transcript, actual.transcript, text_of)) {
    const std::vector<uint64_t>& seeds = claim.transcript.seeds;
    const bool other_seed = !seeds.empty() && seeds != actual.transcript.seeds;
    return Cat(*token, other_seed ? "; its seeds are not the request's" : "");
  }
  Patterns unjudged = {"id", "response.request_id", kFingerprint};
  if (rerun.has_new_seed) unjudged.insert(unjudged.end(), std::begin(kCallIds), std::end(kCallIds));
  const std::optional<Difference> difference = Compare(claim, rerun, unjudged);
  if (!difference) return std::nullopt;
  return difference->Describe() + TokenOfText(*difference, actual.transcript, text_of);
}

Finding Differs(std::string why) { return {Verdict::kDiffers, std::move(why)}; }

Finding Unchecked(std::string_view why) {
  return {Verdict::kUnchecked, Cat("it cannot be checked: ", why)};
}

}  // namespace

Finding Judge(const Claim& claim, const Rerun& rerun, const TokenText& text_of) {
  const Claim& actual = rerun.result;
  const auto strictly = [](std::string_view, const Json&, const Json&) { return false; };
  if (FirstDifference(claim.json["custom_id"], actual.json["custom_id"], strictly)) {
    return Differs(Cat("its custom_id is ", claim.json["custom_id"].Brief()));
  }
  if (rerun.could_not_repeat) {
    return Unchecked("it was sampled, and neither it nor its request has the seed");
  }
  if (const std::optional<std::string> wrong = WrongAnswer(claim, rerun, text_of)) {
    if (claim.transcript.time || !actual.transcript.time) return Differs(*wrong);
    return Unchecked(Cat("the chat template writes the date, which it does not record; ",
                         "with the time of its reply, ", *wrong));
  }
  if (claim.id.digest != actual.id.digest) {
    return Differs("its id is that of another request, or of a model of another name");
  }
  if (claim.repeats_key) return Differs("an object in it has a key twice");
  // A generation with no transcript is older than the fingerprints of today, and other replies once
  // had none.
  const Json mark = actual.json["transcript"].IsNull() ? claim.body()["system_fingerprint"]
                                                       : claim.json["transcript"];
  const std::optional<Difference> rest =
      Compare(claim, rerun, mark.IsNull() ? Patterns{kFingerprint} : Patterns());
  if (!rest) return {};
  if (rerun.has_new_seed &&
      (rest->path.find(".tool_calls[") != std::string::npos || rest->path.ends_with(".call_id"))) {
    return Unchecked("the ids of its tool calls follow from a seed that it does not record");
  }
  return Differs(rest->Describe());
}

}  // namespace sardine::verify

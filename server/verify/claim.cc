#include "server/verify/claim.h"

#include "base/status.h"
#include "server/batch/transcript_json.h"

namespace sardine::verify {
namespace {

// In valid JSON, each colon outside a string is a member's.
int64_t MembersInText(std::string_view json) {
  int64_t count = 0;
  bool in_string = false;
  for (size_t i = 0; i < json.size(); ++i) {
    if (json[i] == '\\') {
      ++i;
    } else if (json[i] == '"') {
      in_string = !in_string;
    } else if (json[i] == ':' && !in_string) {
      ++count;
    }
  }
  return count;
}

int64_t MembersInTree(const Json& json) {
  int64_t count = json.IsObject() ? static_cast<int64_t>(json.size()) : 0;
  const auto add = [&](const Json& value) {
    count += MembersInTree(value);
    return absl::OkStatus();
  };
  if (json.IsArray()) json.ForEach(add).IgnoreError();
  if (json.IsObject()) {
    json.ForEachMember([&](const std::string&, const Json& value) { return add(value); })
        .IgnoreError();
  }
  return count;
}

}  // namespace

absl::StatusOr<Claim> Claim::Parse(std::string_view line) {
  Claim claim;
  ASSIGN_OR_RETURN(claim.json, Json::Parse(line, "the result"));
  const std::optional<batch::ResultId> id =
      batch::ResultId::Parse(claim.json["id"].String().value_or(""));
  if (!id) return Invalid("the result has no id of sardine batch");
  claim.id = *id;
  ASSIGN_OR_RETURN(claim.transcript, batch::ReadTranscript(claim.json["transcript"]));
  claim.repeats_key = MembersInText(line) != MembersInTree(claim.json);
  return claim;
}

service::Transcript Claim::ToReplay() const {
  service::Transcript earlier = transcript;
  const Json created = body()[body().Has("created_at") ? "created_at" : "created"];
  if (!earlier.time && created.IsInteger()) {
    earlier.time = jinja::LocalTime::At(created.Int(0, batch::kLastSecond).value_or(0) * 1000000);
  }
  return earlier;
}

}  // namespace sardine::verify

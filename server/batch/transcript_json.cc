#include "server/batch/transcript_json.h"

#include "base/status.h"

namespace sardine::batch {

void WriteTranscript(const service::Transcript& transcript, JsonWriter& json) {
  if (transcript == service::Transcript()) return;
  json.Key("transcript").BeginObject().Key("seeds").BeginArray();
  for (const uint64_t seed : transcript.seeds) json.Raw(Cat(seed));
  json.EndArray();
  if (transcript.time) {
    json.Key("time").BeginObject().Key("unix_microseconds").Int(transcript.time->microseconds);
    json.Key("utc_offset_seconds").Int(transcript.time->utc_offset).EndObject();
  }
  if (!transcript.tokens.empty()) {
    json.Key("token_ids").BeginArray();
    for (const std::vector<int32_t>& choice : transcript.tokens) {
      json.BeginArray();
      for (const int32_t token : choice) json.Int(token);
      json.EndArray();
    }
    json.EndArray();
  }
  json.EndObject();
}

absl::StatusOr<service::Transcript> ReadTranscript(const Json& json) {
  constexpr int64_t kDay = int64_t{24} * 60 * 60;
  if (!json.IsNull() && !json.IsObject()) return Invalid(json.Where(), " must be an object");
  service::Transcript transcript;
  RETURN_IF_ERROR(json["seeds"].ForEach([&](const Json& seed) -> absl::Status {
    ASSIGN_OR_RETURN(transcript.seeds.emplace_back(), seed.Uint64());
    return absl::OkStatus();
  }));
  if (const Json time = json["time"]; !time.IsNull()) {
    ASSIGN_OR_RETURN(const int64_t micros, time["unix_microseconds"].Int(0, kLastSecond * 1000000));
    ASSIGN_OR_RETURN(const int64_t offset, time["utc_offset_seconds"].Int(-2 * kDay, 2 * kDay));
    transcript.time = {micros, static_cast<int32_t>(offset)};
  }
  RETURN_IF_ERROR(json["token_ids"].ForEach([&](const Json& choice) {
    std::vector<int32_t>& tokens = transcript.tokens.emplace_back();
    return choice.ForEach([&](const Json& token) -> absl::Status {
      ASSIGN_OR_RETURN(const int64_t id, token.Int(0, INT32_MAX));
      tokens.push_back(static_cast<int32_t>(id));
      return absl::OkStatus();
    });
  }));
  return transcript;
}

}  // namespace sardine::batch

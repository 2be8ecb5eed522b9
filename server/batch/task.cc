#include "server/batch/task.h"

#include <algorithm>
#include <bit>
#include <tuple>

#include "base/integers.h"
#include "base/json_writer.h"
#include "base/status.h"
#include "server/api/field_reader.h"
#include "server/batch/transcript_json.h"

namespace sardine::batch {
namespace {

struct Kind {
  std::string_view url;
  std::string_view input;     // The field by which a plain line is known, as the first that has it.
  uint64_t usual_tokens = 0;  // The most that it generates, unless it says otherwise.
};

constexpr Kind kKinds[] = {{"/v1/chat/completions", "messages", UINT32_MAX},
                           {"/v1/completions", "prompt", 16},
                           {"/v1/embeddings", "input"},
                           {"/v1/rerank", "query"},
                           {"/v1/responses", "input", UINT32_MAX}};

// Gives the body.
absl::StatusOr<Json> ReadEnvelope(const Json& line, std::string& url) {
  api::FieldReader fields(line);
  fields.Ignore({"custom_id"});
  fields.RefuseUnless({{"method", R"("POST")"}});
  const Json given = fields.Required(fields.Take("url"));
  url = fields.String(given).value_or("");
  if (std::ranges::count(kKinds, url, &Kind::url) == 0) {
    fields.Expect(
        given,
        "/v1/chat/completions, /v1/completions, /v1/responses, /v1/embeddings or /v1/rerank");
  }
  Json body = fields.Required(fields.Take("body"));
  if (!body.IsObject()) fields.Expect(body, "an object");
  RETURN_IF_ERROR(fields.Finish());
  return body;
}

absl::Status ReadRequest(const Json& line, Task& task) {
  if (!line.IsObject()) return Invalid("it must be a JSON object, not ", line.Brief());
  task.custom_id = JsonWriter().Value(line["custom_id"]).Take();
  const bool plain = !line.Has("url") && !line.Has("body");
  ASSIGN_OR_RETURN(const Json body, plain ? line : ReadEnvelope(line, task.url));
  const Kind* kind = std::ranges::find_if(kKinds, [&](const Kind& known) {
    return plain ? !body[known.input].IsNull() : known.url == task.url;
  });
  if (kind == std::end(kKinds)) {
    return Invalid("it needs url and body, or else messages, prompt, input or query");
  }
  task.url = kind->url;
  if (body["stream"].BoolOr(false).value_or(false))
    return Invalid("stream must be false in a batch");
  ASSIGN_OR_RETURN(task.model, body["model"].StringOr(""));

  JsonWriter json;
  json.BeginObject();
  const std::string_view prompt[] = {"tools", "instructions", kind->input};
  for (const std::string_view key : prompt) {
    if (body.Has(key)) json.Key(key).Value(body[key]);
  }
  RETURN_IF_ERROR(body.ForEachMember([&](const std::string& key, const Json& value) {
    const bool done = std::ranges::count(prompt, key) > 0 || (plain && key == "custom_id");
    // The scan decides by the model's name, which the service may not know.
    if (!done && key != "model") json.Key(key).Value(value);
    return absl::OkStatus();
  }));
  task.body = json.EndObject().Take();

  uint64_t tokens = kind->usual_tokens;
  for (const char* key : {"max_tokens", "max_completion_tokens", "max_output_tokens"}) {
    tokens = body[key].Uint64().value_or(tokens);
  }
  task.length_class = static_cast<int>(std::bit_width(tokens));
  return absl::OkStatus();
}

// Leaves the object open, at the value of "response".
JsonWriter BeginResult(const Task& task) {
  JsonWriter json;
  json.BeginObject().Key("id").String(task.id).Key("custom_id").Raw(task.custom_id).Key("response");
  return json;
}

void WriteResponse(const Task& task, int status, const std::string& body, JsonWriter& json) {
  json.BeginObject().Key("status_code").Int(status).Key("request_id").String(task.id);
  json.Key("body").Raw(body).EndObject();
}

}  // namespace

Task Task::Of(const Line& line, std::string id) {
  Task task = {std::move(id), line.number};
  if (line.cut) {
    task.fault = {413, "body_too_large", Cat("it has more than ", kMaxTaskBytes, " bytes")};
    return task;
  }
  const absl::StatusOr<Json> json =
      Json::Parse(line.text, std::string(api::FieldReader::kDocument));
  const absl::Status status = json.ok() ? ReadRequest(*json, task) : json.status();
  if (status.ok()) return task;
  task.fault = {400, json.ok() ? "invalid_request" : "invalid_json", std::string(status.message())};
  return task;
}

// First, since only the prompts of one adapter can share a prefix.
void Task::ChooseModel(const std::string& name) {
  body.insert(1, Cat(R"("model":)", JsonWriter().String(name).Take(), body == "{}" ? "" : ","));
}

int64_t Task::Bytes() const {
  int64_t bytes = std::ssize(body) + std::ssize(custom_id);
  bytes += BytesIn(earlier.seeds) + BytesIn(earlier.tokens);
  for (const std::vector<int32_t>& choice : earlier.tokens) bytes += BytesIn(choice);
  return bytes;
}

std::string Task::Result(const std::string& reply, const service::Transcript& transcript) const {
  JsonWriter json = BeginResult(*this);
  WriteResponse(*this, 200, reply, json);
  WriteTranscript(transcript, json);
  return json.Key("error").Null().EndObject().Take();
}

std::string Task::Result(const http::HttpError& error, const std::string& body,
                         const service::Transcript& transcript) const {
  JsonWriter json = BeginResult(*this);
  if (fault) {
    json.Null();
  } else {
    WriteResponse(*this, error.status, body, json);
  }
  WriteTranscript(transcript, json);
  json.Key("error").BeginObject().Key("code").String(error.code);
  json.Key("message").String(error.message).Key("line").Int(line);
  return json.EndObject().EndObject().Take();
}

bool Task::GoesBefore(const Task& other) const {
  return std::tie(other.length_class, body) < std::tie(length_class, other.body);
}

}  // namespace sardine::batch

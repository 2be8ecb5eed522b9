#include "server/api/openai/choices_writer.h"

#include <algorithm>
#include <ctime>

#include "server/api/errors.h"

namespace sardine::api::openai {
namespace {

const char* FinishReasonOf(const service::ChoiceDelta& choice) {
  if (choice.finish != engine::FinishReason::kStop) return "length";
  return choice.called ? "tool_calls" : "stop";
}

}  // namespace

ChoicesWriter::ChoicesWriter(std::string id, std::string object, const service::ServedModel& model,
                             const CommonFields& request)
    : id_(std::move(id)),
      object_(std::move(object)),
      model_(model),
      created_(std::time(nullptr)),
      n_(request.generation.settings.n),
      logprobs_(request.generation.settings.logprobs.has_value()),
      include_usage_(request.include_usage),
      continuous_usage_(request.continuous_usage) {}

// Leaves the object and its choices open.
void ChoicesWriter::Begin(JsonWriter& json) const {
  json.BeginObject().Key("id").String(id_).Key("object").String(object_);
  json.Key("created").Int(created_).Key("model").String(model_.name);
  json.Key("system_fingerprint").String(model_.info.fingerprint);
  json.Key("choices").BeginArray();
}

void ChoicesWriter::WriteChoice(size_t prompt, const service::ChoiceDelta& choice,
                                const std::optional<service::Echo>& echo, JsonWriter& json) {
  const int64_t index = static_cast<int64_t>(prompt) * n_ + choice.index;
  const auto [state, first] = open_.insert(index);
  json.BeginObject().Key("index").Int(index);
  WriteContent({index, first, first && echo ? &*echo : nullptr, choice}, json);
  json.Key("finish_reason");
  if (choice.finish == engine::FinishReason::kNotYet) {
    json.Null();
  } else {
    json.String(FinishReasonOf(choice));
    open_.erase(state);
  }
  json.EndObject();
  completion_tokens_ += std::ssize(choice.tokens);
}

void ChoicesWriter::Count(const service::GenerateDelta& delta) {
  if (!delta.summary) return;
  prompt_tokens_ += delta.summary->prompt_tokens;
  cached_tokens_ += delta.summary->cached_tokens;
}

void ChoicesWriter::WriteUsage(JsonWriter& json) const {
  const int64_t prompt_tokens = std::max(prompt_tokens_, expected_prompt_tokens_);
  json.Key("usage").BeginObject().Key("prompt_tokens").Int(prompt_tokens);
  json.Key("completion_tokens").Int(completion_tokens_);
  json.Key("total_tokens").Int(prompt_tokens + completion_tokens_);
  // Until every prompt has ended, this is not known.
  if (prompt_tokens_ == prompt_tokens) {
    json.Key("prompt_tokens_details").BeginObject();
    json.Key("cached_tokens").Int(cached_tokens_).EndObject();
  }
  json.EndObject();
}

std::string ChoicesWriter::Whole(std::span<const service::GenerateDelta> replies) {
  JsonWriter json;
  Begin(json);
  for (size_t prompt = 0; prompt < replies.size(); ++prompt) {
    const service::GenerateDelta& reply = replies[prompt];
    for (const service::ChoiceDelta& choice : reply.choices)
      WriteChoice(prompt, choice, reply.echo, json);
    Count(reply);
  }
  WriteUsage(json.EndArray());
  return json.EndObject().Take();
}

void ChoicesWriter::AppendEvents(size_t prompt, service::GenerateDelta delta, std::string& events) {
  std::optional<service::Echo>& echo = echoes_[prompt];
  if (delta.echo) echo = std::move(delta.echo);
  Count(delta);
  for (const service::ChoiceDelta& choice : delta.choices) {
    JsonWriter json;
    Begin(json);
    WriteChoice(prompt, choice, echo, json);
    json.EndArray();
    if (continuous_usage_) {
      WriteUsage(json);
    } else if (include_usage_) {
      json.Key("usage").Null();
    }
    events += DataEvent(json.EndObject().Take());
  }
  if (delta.summary) echoes_.erase(prompt);
}

std::string ChoicesWriter::LastEvents() {
  if (!include_usage_) return DataEvent("[DONE]");
  JsonWriter json;
  Begin(json);
  WriteUsage(json.EndArray());
  return DataEvent(json.EndObject().Take()) + DataEvent("[DONE]");
}

}  // namespace sardine::api::openai

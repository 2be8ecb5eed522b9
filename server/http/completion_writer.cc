#include "server/http/completion_writer.h"

#include <algorithm>
#include <ctime>

#include "base/status.h"

namespace sardine::http {
namespace {

std::string AsEvent(std::string_view data) { return Cat("data: ", data, "\n\n"); }

void WriteCall(const tools::CallDelta& call, bool stream, JsonWriter& json) {
  const bool first = !call.id.empty();
  json.BeginObject();
  if (stream) json.Key("index").Int(call.index);
  if (first) json.Key("id").String(call.id).Key("type").String("function");
  json.Key("function").BeginObject();
  if (first) json.Key("name").String(call.name);
  json.Key("arguments").String(call.arguments).EndObject().EndObject();
}

// The members of a message, or of a delta.
void WriteParts(const tools::ReplyParts& parts, bool stream, bool has_tools, JsonWriter& json) {
  json.Key("content");
  // Clients join the deltas, and one empty string among them would not join to null.
  const bool may_call = stream ? has_tools : !parts.calls.empty();
  parts.text.empty() && may_call ? json.Null() : json.String(parts.text);
  if (!parts.reasoning.empty()) json.Key("reasoning_content").String(parts.reasoning);
  if (parts.calls.empty()) return;
  json.Key("tool_calls").BeginArray();
  for (const tools::CallDelta& call : parts.calls) WriteCall(call, stream, json);
  json.EndArray();
}

const char* FinishReasonOf(const service::ChoiceDelta& choice) {
  if (choice.finish != engine::Finish::kStop) return "length";
  return choice.called ? "tool_calls" : "stop";
}

}  // namespace

CompletionWriter::CompletionWriter(const CompletionRequest& request,
                                   const service::ServedModel& model, const std::string& id)
    : request_(request),
      model_(model),
      id_((request.chat ? "chatcmpl-" : "cmpl-") + id),
      created_(std::time(nullptr)) {}

// Leaves the object and its choices open.
void CompletionWriter::Begin(JsonWriter& json) const {
  const char* chat = request_.stream ? "chat.completion.chunk" : "chat.completion";
  json.BeginObject().Key("id").String(id_);
  json.Key("object").String(request_.chat ? chat : "text_completion");
  json.Key("created").Int(created_).Key("model").String(model_.name);
  json.Key("system_fingerprint").String(model_.facts.fingerprint);
  json.Key("choices").BeginArray();
}

void CompletionWriter::WriteChoice(size_t prompt, const service::ChoiceDelta& choice,
                                   const std::optional<service::Echo>& echo, JsonWriter& json) {
  const int64_t index = static_cast<int64_t>(prompt) * request_.settings.n + choice.index;
  const auto [state, first] = open_.try_emplace(index);
  const service::Echo* before = first && echo ? &*echo : nullptr;
  json.BeginObject().Key("index").Int(index);
  if (request_.chat) {
    json.Key(request_.stream ? "delta" : "message").BeginObject();
    if (first) json.Key("role").String("assistant");
    WriteParts(choice.parts, request_.stream, request_.has_tools, json);
    json.EndObject();
  } else {
    const std::string& text = choice.parts.text;
    json.Key("text").String(before != nullptr ? before->text + text : text);
  }

  json.Key("logprobs");
  if (!request_.settings.logprobs) {
    json.Null();
  } else if (request_.chat) {
    WriteChatLogprobs(choice.tokens, model_.tokenizer, json);
  } else {
    std::optional<LegacyLogprobs>& legacy = state->second;
    if (!legacy) legacy.emplace(model_.tokenizer);
    legacy->Write(before, choice.tokens, json);
  }

  json.Key("finish_reason");
  if (choice.finish == engine::Finish::kNotYet) {
    json.Null();
  } else {
    json.String(FinishReasonOf(choice));
    open_.erase(state);
  }
  json.EndObject();
  completion_tokens_ += std::ssize(choice.tokens);
}

void CompletionWriter::Count(const service::GenerateDelta& delta) {
  if (!delta.summary) return;
  prompt_tokens_ += delta.summary->prompt_tokens;
  cached_tokens_ += delta.summary->cached_tokens;
}

void CompletionWriter::WriteUsage(JsonWriter& json) const {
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

std::string CompletionWriter::Whole(std::span<const service::GenerateDelta> replies) {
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

void CompletionWriter::AppendEvents(size_t prompt, service::GenerateDelta delta,
                                    std::string& events) {
  std::optional<service::Echo>& echo = echoes_[prompt];
  if (delta.echo) echo = std::move(delta.echo);
  Count(delta);
  for (const service::ChoiceDelta& choice : delta.choices) {
    JsonWriter json;
    Begin(json);
    WriteChoice(prompt, choice, echo, json);
    json.EndArray();
    if (request_.continuous_usage) {
      WriteUsage(json);
    } else if (request_.include_usage) {
      json.Key("usage").Null();
    }
    events += AsEvent(json.EndObject().Take());
  }
  if (delta.summary) echoes_.erase(prompt);
}

std::string CompletionWriter::LastEvents() const {
  if (!request_.include_usage) return AsEvent("[DONE]");
  JsonWriter json;
  Begin(json);
  WriteUsage(json.EndArray());
  return AsEvent(json.EndObject().Take()) + AsEvent("[DONE]");
}

}  // namespace sardine::http

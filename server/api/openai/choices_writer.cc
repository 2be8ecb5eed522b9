#include "server/api/openai/choices_writer.h"

#include <ctime>

#include "server/api/errors.h"

namespace sardine::api::openai {
namespace {

const char* FinishReasonOf(const service::ChoiceDelta& choice) {
  if (choice.finish != engine::FinishReason::kStop) return "length";
  return choice.called ? "tool_calls" : "stop";
}

bool SamplesWithSeveralSeeds(const Generation& generation) {
  const service::GenerateRequest& settings = generation.settings;
  return generation.prompts.size() > 1 && !settings.seed && settings.temperature != 0.0F;
}

}  // namespace

ChoicesWriter::ChoicesWriter(std::string id, std::string object, const service::ModelChoice& model,
                             const CommonFields& request)
    : id_(std::move(id)),
      object_(std::move(object)),
      model_(model),
      created_(std::time(nullptr)),
      logprobs_(request.generation.settings.logprobs.has_value()),
      include_usage_(request.include_usage),
      continuous_usage_(request.continuous_usage),
      tokens_(request.tokens),
      prompt_in_choice_(request.generation.settings.report_with_each_choice),
      seed_in_choice_(SamplesWithSeveralSeeds(request.generation)) {}

// Leaves the object open, and the array that `choices` are to go into.
void ChoicesWriter::Begin(std::span<const service::ChoiceDelta> choices, JsonWriter& json) const {
  json.BeginObject().Key("id").String(id_).Key("object").String(object_);
  json.Key("created").Int(created_).Key("model").String(model_.name());
  json.Key("system_fingerprint").String(model_.fingerprint()).Key("seed").Raw(Cat(seed_));
  for (const service::ChoiceDelta& choice : choices) {
    if (choice.prompt == nullptr || prompt_in_choice_) continue;
    WritePromptReport(*choice.prompt, tokens_, tokenizer(), json);
  }
  json.Key("choices").BeginArray();
}

void ChoicesWriter::WriteChoice(const service::ChoiceDelta& choice, JsonWriter& json) {
  const auto [state, first] = open_.insert(choice.index);
  json.BeginObject().Key("index").Int(choice.index);
  WriteContent({first, choice}, json);
  if (tokens_.ids) WriteTokenIds(choice.tokens, json);
  if (choice.prompt != nullptr && prompt_in_choice_) {
    WritePromptReport(*choice.prompt, tokens_, tokenizer(), json);
  }
  if (seed_in_choice_) json.Key("seed").Raw(Cat(choice.seed));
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
  prompt_tokens_ = delta.prompt_tokens;
  seed_ = delta.seed;
  summary_ = delta.summary;
}

void ChoicesWriter::WriteUsage(JsonWriter& json) const {
  json.Key("usage").BeginObject().Key("prompt_tokens").Int(prompt_tokens_);
  json.Key("completion_tokens").Int(completion_tokens_);
  json.Key("total_tokens").Int(prompt_tokens_ + completion_tokens_);
  if (summary_) {
    json.Key("prompt_tokens_details").BeginObject();
    json.Key("cached_tokens").Int(summary_->cached_tokens).EndObject();
    json.Key("completion_tokens_details").BeginObject();
    json.Key("reasoning_tokens").Int(summary_->reasoning_tokens).EndObject();
  }
  json.EndObject();
}

std::string ChoicesWriter::Whole(const service::GenerateDelta& reply) {
  Count(reply);
  JsonWriter json;
  Begin(reply.choices, json);
  for (const service::ChoiceDelta& choice : reply.choices) WriteChoice(choice, json);
  WriteUsage(json.EndArray());
  return json.EndObject().Take();
}

void ChoicesWriter::AppendEvents(const service::GenerateDelta& delta, std::string& events) {
  Count(delta);
  for (const service::ChoiceDelta& choice : delta.choices) {
    JsonWriter json;
    Begin({&choice, 1}, json);
    WriteChoice(choice, json);
    json.EndArray();
    if (continuous_usage_) {
      WriteUsage(json);
    } else if (include_usage_) {
      json.Key("usage").Null();
    }
    events += DataEvent(json.EndObject().Take());
  }
}

std::string ChoicesWriter::LastEvents() {
  if (!include_usage_) return DataEvent("[DONE]");
  JsonWriter json;
  Begin({}, json);
  WriteUsage(json.EndArray());
  return DataEvent(json.EndObject().Take()) + DataEvent("[DONE]");
}

}  // namespace sardine::api::openai

#include "server/api/anthropic/message_writer.h"

#include <utility>

#include "server/api/anthropic/signature.h"
#include "server/api/errors.h"

namespace sardine::api::anthropic {
namespace {

using Kind = ReplyBlock::Kind;

// `write` adds the members that follow its type.
std::string Event(std::string_view type, absl::FunctionRef<void(JsonWriter&)> write) {
  JsonWriter json;
  write(json.BeginObject().Key("type").String(type));
  return NamedEvent(type, json.EndObject().Take());
}

std::string BareEvent(std::string_view type) {
  return Event(type, [](JsonWriter&) {});
}

}  // namespace

MessageWriter::MessageWriter(std::string id, const service::ModelChoice& model,
                             const Generation& generation, bool omits_thinking,
                             std::set<std::string> eager_tools)
    : BlockWriter(model, generation.stream),
      id_(std::move(id)),
      max_tokens_(generation.settings.max_tokens.value_or(0)),
      omits_thinking_(omits_thinking),
      eager_tools_(std::move(eager_tools)) {}

std::string MessageWriter::SignatureOf(const ReplyBlock& thinking) const {
  return SignatureWith(omits_thinking_ ? thinking.text : "");
}

void MessageWriter::WriteBlock(const ReplyBlock& block, bool whole, JsonWriter& json) const {
  json.BeginObject().Key("type");
  if (block.kind == Kind::kText) {
    json.String("text").Key("text").String(block.text);
  } else if (block.kind == Kind::kThinking) {
    json.String("thinking").Key("thinking").String(omits_thinking_ ? "" : block.text);
    json.Key("signature").String(whole ? SignatureOf(block) : "");
  } else {
    json.String("tool_use").Key("id").String(block.id).Key("name").String(block.name);
    json.Key("input").Value(ArgumentsOf(block));
  }
  json.EndObject();
}

void MessageWriter::WriteStop(JsonWriter& json) const {
  const service::ChoiceDelta& choice = ending();
  const bool stopped = choice.finish == engine::FinishReason::kStop;
  const bool by_sequence = stopped && !choice.called && !choice.stop.empty();
  const bool full =
      summary().completion_tokens < max_tokens_ &&
      summary().prompt_tokens + summary().completion_tokens >= model().info.memory.context;
  json.Key("stop_reason");
  if (stopped) {
    json.String(choice.called ? "tool_use" : by_sequence ? "stop_sequence" : "end_turn");
  } else {
    json.String(full ? "model_context_window_exceeded" : "max_tokens");
  }
  json.Key("stop_sequence");
  by_sequence ? json.String(choice.stop) : json.Null();
}

// What came from the cache is known only at the end, which corrects the counts of the start.
void MessageWriter::WriteUsage(JsonWriter& json) const {
  json.Key("usage").BeginObject();
  json.Key("input_tokens").Int(summary().prompt_tokens - summary().cached_tokens);
  json.Key("cache_creation_input_tokens").Int(0);
  json.Key("cache_read_input_tokens").Int(summary().cached_tokens);
  json.Key("output_tokens").Int(summary().completion_tokens);
  json.Key("output_tokens_details").BeginObject();
  json.Key("thinking_tokens").Int(summary().reasoning_tokens).EndObject().EndObject();
}

void MessageWriter::WriteMessage(bool whole, JsonWriter& json) const {
  json.BeginObject().Key("id").String(id_).Key("type").String("message");
  json.Key("role").String("assistant").Key("model").String(chosen().name());
  json.Key("system_fingerprint").String(chosen().fingerprint());
  json.Key("seed").Raw(Cat(seed())).Key("content").BeginArray();
  for (const ReplyBlock& block : blocks()) WriteBlock(block, whole, json);
  json.EndArray();
  if (whole) {
    WriteStop(json);
  } else {
    json.Key("stop_reason").Null().Key("stop_sequence").Null();
  }
  WriteUsage(json);
  json.EndObject();
}

std::string MessageWriter::Whole(const service::GenerateDelta& /*reply*/) {
  JsonWriter json;
  WriteMessage(/*whole=*/true, json);
  return json.Take();
}

std::string MessageWriter::BeginEvents() {
  return Event("message_start",
               [&](JsonWriter& json) { WriteMessage(/*whole=*/false, json.Key("message")); });
}

std::string MessageWriter::OpenEvents() {
  return Event("content_block_start", [&](JsonWriter& json) {
    json.Key("index").Int(last_index()).Key("content_block");
    WriteBlock(blocks().back(), /*whole=*/false, json);
  });
}

std::string MessageWriter::DeltaEvent(std::string_view type, std::string_view key,
                                      std::string_view text) const {
  return Event("content_block_delta", [&](JsonWriter& json) {
    json.Key("index").Int(last_index()).Key("delta").BeginObject();
    json.Key("type").String(type).Key(key).String(text).EndObject();
  });
}

std::string MessageWriter::InputEvent(std::string_view json) const {
  return DeltaEvent("input_json_delta", "partial_json", json);
}

// Clients raise an error on input that is no JSON, so it waits until the call has ended.
std::string MessageWriter::MoreEvents(std::string_view text,
                                      std::span<const kernels::SampledToken> /*tokens*/) {
  const Kind kind = blocks().back().kind;
  if (kind == Kind::kText) return DeltaEvent("text_delta", "text", text);
  if (kind == Kind::kCall)
    return eager_tools_.contains(blocks().back().name) ? InputEvent(text) : "";
  return omits_thinking_ ? "" : DeltaEvent("thinking_delta", "thinking", text);
}

std::string MessageWriter::CloseEvents() {
  const ReplyBlock& block = blocks().back();
  std::string held;
  if (block.kind == Kind::kThinking) {
    held = DeltaEvent("signature_delta", "signature", SignatureOf(block));
  } else if (block.kind == Kind::kCall && !eager_tools_.contains(block.name)) {
    held = InputEvent(JsonWriter().Value(ArgumentsOf(block)).Take());
  }
  return held + Event("content_block_stop",
                      [&](JsonWriter& json) { json.Key("index").Int(last_index()); });
}

std::string MessageWriter::LastEvents() {
  const std::string delta = Event("message_delta", [&](JsonWriter& json) {
    WriteStop(json.Key("delta").BeginObject());
    WriteUsage(json.EndObject());
  });
  return delta + BareEvent("message_stop");
}

std::string MessageWriter::IdleEvents() { return BareEvent("ping"); }

}  // namespace sardine::api::anthropic

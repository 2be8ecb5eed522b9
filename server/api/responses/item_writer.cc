#include "server/api/responses/item_writer.h"

#include <cmath>
#include <ctime>
#include <utility>

#include "server/api/errors.h"
#include "server/api/responses/ids.h"

namespace sardine::api::responses {
namespace {

using Kind = ReplyBlock::Kind;

// JSON has no infinity, and this is OpenAI's stand-in.
constexpr double kLeastLogprob = -9999;

std::string_view WithoutBraces(std::string_view object) {
  return object.substr(1, object.size() - 2);
}

void WriteToken(std::string_view bytes, float logprob, JsonWriter& json) {
  json.Key("token").String(bytes).Key("logprob");
  json.Number(std::isfinite(logprob) ? logprob : kLeastLogprob).Key("bytes").BeginArray();
  for (const char byte : bytes) json.Int(static_cast<unsigned char>(byte));
  json.EndArray();
}

void WriteNoOutput(JsonWriter& json) {
  json.Key("incomplete_details").Null().Key("completed_at").Null();
  json.Key("output").BeginArray().EndArray().Key("usage").Null();
}

}  // namespace

ResponseHead::ResponseHead(std::string id, std::shared_ptr<const service::ModelChoice> model,
                           std::string_view settings)
    : id_(std::move(id)), model_(std::move(model)) {
  JsonWriter json;
  json.BeginObject().Key("id").String(id_).Key("object").String("response");
  json.Key("created_at").Int(std::time(nullptr)).Key("model").String(model_->name());
  members_ = Cat(WithoutBraces(json.EndObject().Take()), ",", WithoutBraces(settings));
}

JsonWriter& ResponseHead::Begin(std::string_view status, JsonWriter& json) const {
  json.BeginObject().Raw(members_).Key("system_fingerprint").String(model_->fingerprint());
  return json.Key("status").String(status);
}

std::string ResponseHead::Event(std::string_view type, absl::FunctionRef<void(JsonWriter&)> write) {
  const std::string name = Cat("response.", type);
  JsonWriter json;
  write(json.BeginObject().Key("type").String(name).Key("sequence_number").Int(events_++));
  return NamedEvent(name, json.EndObject().Take());
}

std::string ResponseHead::FailedEvent(const http::HttpError& error) {
  const std::string code = error.status >= 500   ? "server_error"
                           : error.status == 429 ? "rate_limit_exceeded"
                                                 : error.code;
  return Event("failed", [&](JsonWriter& json) {
    Begin("failed", json.Key("response")).Key("error").BeginObject();
    json.Key("code").String(code).Key("message").String(error.message).EndObject();
    WriteNoOutput(json);
    json.EndObject();
  });
}

ItemWriter::ItemWriter(std::shared_ptr<ResponseHead> head, const service::ModelChoice& model,
                       bool stream, Callees callees, Keep keep, int64_t kept_bytes)
    : BlockWriter(model, stream),
      head_(std::move(head)),
      callees_(std::move(callees)),
      keep_(std::move(keep)),
      kept_bytes_(kept_bytes) {}

int64_t ItemWriter::HeldBytes() const {
  return BlockWriter::HeldBytes() + head_->bytes() + kept_bytes_;
}

// Codex shortens a conversation only when it hears of the overflow in this way.
bool ItemWriter::FailsInStream(const absl::Status& error) const {
  return DetailsOf(error).kind == ErrorKind::kContextLength;
}

Callee ItemWriter::CalleeOf(const ReplyBlock& call) const {
  const auto found = callees_.find(call.name);
  return found != callees_.end() ? found->second : Callee{.name = call.name};
}

std::string ItemWriter::IdOf(size_t index) const {
  const ReplyBlock& block = blocks()[index];
  const ItemId id = {head_->id(), index};
  if (block.kind != Kind::kCall) return id.ToString(block.kind == Kind::kText ? "msg" : "rs");
  const Callee::Kind kind = CalleeOf(block).kind;
  if (kind == Callee::Kind::kFunction) return id.ToString("fc");
  return id.ToString(kind == Callee::Kind::kCustom ? "ctc" : "tsc");
}

bool ItemWriter::Complete() const { return ending().finish == engine::FinishReason::kStop; }

void ItemWriter::WriteLogprobs(std::span<const kernels::SampledToken> tokens,
                               JsonWriter& json) const {
  const text::Tokenizer& tokenizer = model().tokenizer;
  json.Key("logprobs").BeginArray();
  for (const kernels::SampledToken& sampled : tokens) {
    WriteToken(tokenizer.TokenBytes(sampled.token), sampled.logprob, json.BeginObject());
    json.Key("top_logprobs").BeginArray();
    for (const kernels::TokenLogprob& top : sampled.top) {
      WriteToken(tokenizer.TokenBytes(top.token), top.logprob, json.BeginObject());
      json.EndObject();
    }
    json.EndArray().EndObject();
  }
  json.EndArray();
}

void ItemWriter::WritePart(const ReplyBlock& block, JsonWriter& json) const {
  const bool answer = block.kind == Kind::kText;
  json.BeginObject().Key("type").String(answer ? "output_text" : "reasoning_text");
  json.Key("text").String(block.text);
  if (answer) WriteLogprobs(block.tokens, json.Key("annotations").BeginArray().EndArray());
  json.EndObject();
}

void ItemWriter::WriteCall(const ReplyBlock& call, JsonWriter& json) const {
  const Callee callee = CalleeOf(call);
  json.Key("call_id").String(call.id).Key("type");
  if (callee.kind == Callee::Kind::kSearch) {
    json.String("tool_search_call").Key("execution").String("client");
    json.Key("arguments").Value(ArgumentsOf(call));
    return;
  }
  if (callee.kind == Callee::Kind::kCustom) {
    json.String("custom_tool_call").Key("input").String(CustomInput(call.text));
  } else {
    json.String("function_call").Key("arguments").String(call.text);
  }
  json.Key("name").String(callee.name);
  if (!callee.space.empty()) json.Key("namespace").String(callee.space);
}

void ItemWriter::WriteItem(size_t index, bool done, JsonWriter& json) const {
  const ReplyBlock& block = blocks()[index];
  json.BeginObject().Key("id").String(IdOf(index));
  json.Key("status").String(!done ? "in_progress" : block.cut ? "incomplete" : "completed");
  if (block.kind == Kind::kCall) {
    WriteCall(block, json);
  } else {
    if (block.kind == Kind::kText) {
      json.Key("type").String("message").Key("role").String("assistant");
    } else {
      json.Key("type").String("reasoning").Key("summary").BeginArray().EndArray();
    }
    json.Key("content").BeginArray();
    if (done) WritePart(block, json);
    json.EndArray();
  }
  json.EndObject();
}

void ItemWriter::WriteUsage(JsonWriter& json) const {
  json.Key("usage").BeginObject().Key("input_tokens").Int(summary().prompt_tokens);
  json.Key("input_tokens_details").BeginObject().Key("cached_tokens").Int(summary().cached_tokens);
  json.Key("cache_write_tokens").Int(0).EndObject();
  json.Key("output_tokens").Int(summary().completion_tokens);
  json.Key("output_tokens_details").BeginObject();
  json.Key("reasoning_tokens").Int(summary().reasoning_tokens).EndObject();
  json.Key("total_tokens").Int(summary().prompt_tokens + summary().completion_tokens).EndObject();
}

std::string ItemWriter::Finish() {
  JsonWriter json;
  head_->Begin(Complete() ? "completed" : "incomplete", json).Key("error").Null();
  if (Complete()) {
    json.Key("incomplete_details").Null().Key("completed_at").Int(std::time(nullptr));
  } else {
    json.Key("incomplete_details").BeginObject().Key("reason").String("max_output_tokens");
    json.EndObject().Key("completed_at").Null();
  }
  json.Key("seed").Raw(Cat(seed())).Key("output").BeginArray();
  for (size_t i = 0; i < blocks().size(); ++i) WriteItem(i, /*done=*/true, json);
  WriteUsage(json.EndArray());
  std::string response = json.EndObject().Take();
  if (keep_) keep_(response, blocks());
  return response;
}

std::string ItemWriter::Whole(const service::GenerateDelta& /*reply*/) { return Finish(); }

std::string ItemWriter::ProgressEvent(std::string_view type) {
  return head_->Event(type, [&](JsonWriter& json) {
    WriteNoOutput(head_->Begin("in_progress", json.Key("response")).Key("error").Null());
    json.EndObject();
  });
}

std::string ItemWriter::IdleEvents() {
  const std::string created = std::exchange(announced_, true) ? "" : ProgressEvent("created");
  return created + ProgressEvent("in_progress");
}

std::string ItemWriter::BeginEvents() { return announced_ ? "" : IdleEvents(); }

std::string ItemWriter::ItemEvent(std::string_view type, bool done) {
  return head_->Event(type, [&](JsonWriter& json) {
    WriteItem(last_index(), done, json.Key("output_index").Int(last_index()).Key("item"));
  });
}

std::string ItemWriter::WithinItem(std::string_view type,
                                   absl::FunctionRef<void(JsonWriter&)> write) {
  return head_->Event(type, [&](JsonWriter& json) {
    json.Key("item_id").String(IdOf(last_index())).Key("output_index").Int(last_index());
    if (blocks().back().kind != Kind::kCall) json.Key("content_index").Int(0);
    write(json);
  });
}

std::string ItemWriter::TextEvent(std::string_view stage, std::string_view key,
                                  std::string_view text,
                                  std::span<const kernels::SampledToken> tokens) {
  const bool answer = blocks().back().kind == Kind::kText;
  return WithinItem(Cat(answer ? "output_text." : "reasoning_text.", stage), [&](JsonWriter& json) {
    json.Key(key).String(text);
    if (answer) WriteLogprobs(tokens, json);
  });
}

std::string ItemWriter::PartEvent(std::string_view type) {
  return WithinItem(type, [&](JsonWriter& json) { WritePart(blocks().back(), json.Key("part")); });
}

std::string ItemWriter::OpenEvents() {
  std::string events = ItemEvent("output_item.added", /*done=*/false);
  if (blocks().back().kind != Kind::kCall) events += PartEvent("content_part.added");
  return events;
}

// The other kinds of call are known only once their arguments are whole.
std::string ItemWriter::MoreEvents(std::string_view text,
                                   std::span<const kernels::SampledToken> tokens) {
  const ReplyBlock& block = blocks().back();
  if (block.kind != Kind::kCall) return TextEvent("delta", "delta", text, tokens);
  if (CalleeOf(block).kind != Callee::Kind::kFunction) return "";
  return WithinItem("function_call_arguments.delta",
                    [&](JsonWriter& json) { json.Key("delta").String(text); });
}

std::string ItemWriter::CloseEvents() {
  const ReplyBlock& block = blocks().back();
  std::string events;
  if (block.kind != Kind::kCall) {
    events += TextEvent("done", "text", block.text, block.tokens);
    events += PartEvent("content_part.done");
  } else if (const Callee callee = CalleeOf(block); callee.kind == Callee::Kind::kFunction) {
    events += WithinItem("function_call_arguments.done", [&](JsonWriter& json) {
      json.Key("name").String(callee.name).Key("arguments").String(block.text);
    });
  } else if (callee.kind == Callee::Kind::kCustom) {
    const std::string input = CustomInput(block.text);
    events += WithinItem("custom_tool_call_input.delta",
                         [&](JsonWriter& json) { json.Key("delta").String(input); });
    events += WithinItem("custom_tool_call_input.done",
                         [&](JsonWriter& json) { json.Key("input").String(input); });
  }
  return events + ItemEvent("output_item.done", /*done=*/true);
}

std::string ItemWriter::LastEvents() {
  return head_->Event(Complete() ? "completed" : "incomplete",
                      [&](JsonWriter& json) { json.Key("response").Raw(Finish()); });
}

}  // namespace sardine::api::responses

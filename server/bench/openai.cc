#include "server/bench/openai.h"

#include <algorithm>

#include "base/json_writer.h"
#include "base/status.h"

namespace sardine::bench {
namespace {

constexpr size_t kMaxErrorBytes = 16 << 10;
constexpr size_t kMaxBatchReplyBytes = size_t{256} << 20;

void WritePrompt(const Prompt& prompt, JsonWriter& json) {
  if (const auto* text = std::get_if<std::string>(&prompt)) {
    json.String(*text);
    return;
  }
  json.BeginArray();
  if (const auto* ids = std::get_if<TokenIds>(&prompt)) {
    for (const int32_t id : *ids) json.Int(id);
  } else {
    for (const Message& message : std::get<Chat>(prompt)) {
      json.BeginObject().Key("role").String(message.role);
      json.Key("content").String(message.content).EndObject();
    }
  }
  json.EndArray();
}

void WriteValue(const Json& value, JsonWriter& json) {
  const auto write = [&](const Json& element) {
    WriteValue(element, json);
    return absl::OkStatus();
  };
  const auto write_member = [&](const std::string& key, const Json& member) {
    json.Key(key);
    return write(member);
  };
  if (value.IsObject()) {
    json.BeginObject();
    value.ForEachMember(write_member).IgnoreError();
    json.EndObject();
  } else if (value.IsArray()) {
    json.BeginArray();
    value.ForEach(write).IgnoreError();
    json.EndArray();
  } else if (value.IsString()) {
    json.String(value.String().value());
  } else {
    json.Raw(value.Brief());  // Nothing else is long enough to be cut.
  }
}

bool HasText(const Json& json) { return json.IsString() && !json.String().value().empty(); }

std::optional<int64_t> CountIn(const Json& json) {
  if (json.IsNull()) return std::nullopt;
  const absl::StatusOr<int64_t> count = json.Int(0, INT32_MAX);
  return count.ok() ? std::optional(*count) : std::nullopt;
}

}  // namespace

std::string OpenAiBase(const Url& url) {
  std::string_view path = url.target;
  while (path.ends_with('/')) path.remove_suffix(1);
  for (const Api api : {Api::kChat, Api::kCompletions, Api::kEmbeddings, Api::kRerank}) {
    const std::string_view route = OpenAiRoute(api);
    if (path.ends_with(route)) return Cat(url.Origin(), path.substr(0, path.size() - route.size()));
  }
  return Cat(url.Origin(), path.empty() ? "/v1" : path);
}

std::string_view OpenAiRoute(Api api) {
  if (api == Api::kEmbeddings) return "/embeddings";
  if (api == Api::kRerank) return "/rerank";
  return api == Api::kChat ? "/chat/completions" : "/completions";
}

std::string OpenAiBody(const Request& request, const RequestSettings& settings) {
  JsonWriter json;
  const auto field = [&](std::string_view key) {
    if (settings.extra.Has(key)) return false;
    json.Key(key);
    return true;
  };
  json.BeginObject();
  if (field("model")) json.String(settings.model);
  if (!settings.cache_salt.empty() && field("cache_salt")) json.String(settings.cache_salt);
  if (!Generates(request.api)) {
    const bool ranks = request.api == Api::kRerank;
    if (ranks && field("query")) json.String(request.query);
    if (field(ranks ? "documents" : "input")) {
      json.BeginArray();
      for (const Prompt& prompt : request.prompts) WritePrompt(prompt, json);
      json.EndArray();
    }
    if (!ranks && field("encoding_format")) json.String("base64");
  } else {
    if (field(request.api == Api::kChat ? "messages" : "prompt")) {
      WritePrompt(request.prompts.front(), json);
    }
    if (field("max_tokens")) json.Int(request.max_tokens);
    if (field("temperature")) json.Number(settings.temperature);
    if (settings.top_p && field("top_p")) json.Number(*settings.top_p);
    if (!settings.stop_at_eos && field("ignore_eos")) json.Raw("true");
    if (field("stream")) json.Raw("true");
    if (field("stream_options"))
      json.Raw(R"({"include_usage":true,"continuous_usage_stats":true})");
  }
  const auto add = [&](const std::string& key, const Json& value) {
    if (!value.IsNull()) WriteValue(value, json.Key(key));
    return absl::OkStatus();
  };
  settings.extra.ForEachMember(add).IgnoreError();
  return json.EndObject().Take();
}

std::string CompactJson(const Json& json) {
  JsonWriter writer;
  WriteValue(json, writer);
  return writer.Take();
}

std::string ErrorMessage(std::string_view body) {
  const Json json = Json::Parse(body, "").value_or(Json());
  for (const Json& place :
       {json["error"]["message"], json["error"], json["message"], json["detail"]}) {
    if (HasText(place)) return place.String().value();
  }
  return std::string(body.substr(0, kMaxErrorBytes));
}

void CheckResultCount(const Body& request, int64_t results, Outcome& outcome) {
  const bool ranks = request.api == Api::kRerank;
  if (results >= (ranks ? 1 : request.inputs) && results <= request.inputs) return;
  outcome.Fail("malformed",
               Cat(results, ranks ? " scores for " : " vectors for ", request.inputs, " inputs"));
}

bool ReplyReader::Feed(std::string_view bytes, double now) {
  if (http_status_ == 200 && !streams()) {
    if (body_.size() + bytes.size() <= kMaxBatchReplyBytes) {
      body_ += bytes;
      return true;
    }
    outcome_.Fail("malformed", Cat("a reply of more than ", kMaxBatchReplyBytes, " bytes"));
    return false;
  }
  if (!any_event_) body_ += bytes.substr(0, kMaxErrorBytes - body_.size());
  if (!streams()) return body_.size() < kMaxErrorBytes;
  if (!events_.Feed(bytes, [&](auto type, auto data) { TakeEvent(type, data, now); })) {
    outcome_.Fail("malformed",
                  Cat("an event of more than ", EventStream::kMaxEventBytes, " bytes"));
  }
  return outcome_.error.empty();
}

void ReplyReader::TakeEvent(std::string_view type, std::string_view data, double now) {
  if (done_ || !outcome_.error.empty() || type == "ping") return;
  any_event_ = true;
  if (type == "error") return outcome_.Fail("stream_error", ErrorMessage(data));
  if (data.starts_with("[DONE]")) {
    done_ = true;
    return;
  }
  const absl::StatusOr<Json> chunk = Json::Parse(data, "");
  if (!chunk.ok() || !chunk->IsObject()) {
    return outcome_.Fail("malformed", Cat("an event is not a JSON object: ", Quote(data)));
  }
  const Json choices = (*chunk)["choices"];
  if (!(*chunk)["error"].IsNull() || (choices.IsNull() && chunk->Has("message"))) {
    return outcome_.Fail("stream_error", ErrorMessage(data));
  }
  const bool counted = TakeUsage((*chunk)["usage"]);
  const absl::Status listed = choices.ForEach([&](const Json& choice) {
    TakeChoice(choice, counted, now);
    return absl::OkStatus();
  });
  if (!listed.ok()) outcome_.Fail("malformed", Cat("choices is not a list: ", Quote(data)));
}

// A token's text is empty while it is only part of a character. But servers also send empty text
// to open a stream, with the role, and to close it, with the reason.
void ReplyReader::TakeChoice(const Json& choice, bool counted, double now) {
  const Json delta = choice["delta"];
  const Json text = delta.IsObject() ? delta["content"] : choice["text"];
  const Json reason = choice["finish_reason"];
  const bool finishes = HasText(reason);
  if (finishes && (reason.Brief() == R"("error")" || reason.Brief() == R"("abort")")) {
    return outcome_.Fail("stream_error", Cat("finish_reason is ", reason.Brief()));
  }
  finished_ |= finishes;
  const int64_t count = counted ? outcome_.output_tokens.value_or(0) : 0;
  bool token = HasText(text) || HasText(delta["reasoning_content"]) ||
               HasText(delta["reasoning"]) || delta["tool_calls"].size() > 0;
  if (!token && finishes) {
    bare_finish_ = now;
  } else if (!token) {
    token = counted ? count > tokens_seen_ : text.IsString() && delta["role"].IsNull();
  }
  if (!token) return;
  if (std::ssize(outcome_.arrivals) == kMaxTokens) {
    return outcome_.Fail("malformed", Cat("a stream of more than ", kMaxTokens, " tokens"));
  }
  outcome_.arrivals.push_back(now);
  tokens_seen_ = std::max(tokens_seen_ + 1, count);
}

bool ReplyReader::TakeUsage(const Json& usage) {
  if (!usage.IsObject()) return false;
  const auto take = [](const Json& json, std::optional<int64_t>& into) {
    const std::optional<int64_t> count = CountIn(json);
    if (count) into = count;
    return count.has_value();
  };
  take(usage["prompt_tokens"], outcome_.prompt_tokens);
  take(usage["prompt_tokens_details"]["cached_tokens"], outcome_.cached_tokens);
  return take(usage["completion_tokens"], outcome_.output_tokens);
}

void ReplyReader::Finish(std::string_view fault, double now) {
  outcome_.ended = now;
  if (http_status_ != 200) return outcome_.Fail(Cat("http_", http_status_), ErrorMessage(body_));
  if (!outcome_.error.empty()) return;
  if (streams()) return FinishStream(fault, now);
  if (!fault.empty()) return outcome_.Fail("cut", std::string(fault));
  FinishBatch();
}

void ReplyReader::FinishStream(std::string_view fault, double now) {
  if (fault.empty()) events_.Flush([&](auto type, auto data) { TakeEvent(type, data, now); });
  if (!done_ && !fault.empty()) return outcome_.Fail("cut", std::string(fault));
  if (!any_event_) {
    return outcome_.Fail("malformed", Cat("the reply is not a stream: ", ErrorMessage(body_)));
  }
  if (!done_ && !finished_) {
    return outcome_.Fail("cut", "the stream ended with no finish_reason and no [DONE]");
  }
  if (bare_finish_ && outcome_.output_tokens.value_or(0) > tokens_seen_) {
    outcome_.arrivals.push_back(*bare_finish_);
  }
  if (outcome_.arrivals.empty() && !finished_)
    outcome_.Fail("malformed", "the stream had no token");
}

void ReplyReader::FinishBatch() {
  const Json reply = Json::Parse(body_, "").value_or(Json());
  const bool ranks = request_.api == Api::kRerank;
  const Json results = reply[ranks ? "results" : "data"];
  if (!results.IsArray()) {
    return outcome_.Fail("malformed", Cat("the reply has no ",
                                          ranks ? "scores: " : "vectors: ", ErrorMessage(body_)));
  }
  CheckResultCount(request_, results.size(), outcome_);
  TakeUsage(reply["usage"]);
  if (!outcome_.prompt_tokens) outcome_.prompt_tokens = CountIn(reply["usage"]["total_tokens"]);
}

}  // namespace sardine::bench

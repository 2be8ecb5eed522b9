#include "server/api/openai/chat_completions.h"

#include "server/api/openai/choices_writer.h"
#include "server/api/openai/messages.h"
#include "server/api/openai/tool_fields.h"

namespace sardine::api::openai {
namespace {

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
  if (!parts.reasoning.empty()) {  // Clients know it by one name or the other.
    json.Key("reasoning_content").String(parts.reasoning).Key("reasoning").String(parts.reasoning);
  }
  if (parts.calls.empty()) return;
  json.Key("tool_calls").BeginArray();
  for (const tools::CallDelta& call : parts.calls) WriteCall(call, stream, json);
  json.EndArray();
}

class ChatWriter final : public ChoicesWriter {
 public:
  ChatWriter(const RequestContext& context, const CommonFields& request, bool has_tools)
      : ChoicesWriter("chatcmpl-" + context.id,
                      request.generation.stream ? "chat.completion.chunk" : "chat.completion",
                      *context.choice, request),
        stream_(request.generation.stream),
        has_tools_(has_tools) {}

 private:
  void WriteContent(const Piece& piece, JsonWriter& json) override {
    json.Key(stream_ ? "delta" : "message").BeginObject();
    if (piece.first) json.Key("role").String("assistant");
    WriteParts(piece.delta.parts, stream_, has_tools_, json);
    json.EndObject().Key("logprobs");
    if (wants_logprobs()) {
      WriteLogprobs(piece.delta.tokens, json);
    } else {
      json.Null();
    }
  }

  void WriteLogprobs(std::span<const kernels::SampledToken> tokens, JsonWriter& json) const {
    json.BeginObject().Key("content").BeginArray();
    for (const kernels::SampledToken& sampled : tokens) {
      WriteEntry(sampled.token, sampled.logprob, json.BeginObject());
      json.Key("top_logprobs").BeginArray();
      for (const kernels::TokenLogprob& top : sampled.top) {
        WriteEntry(top.token, top.logprob, json.BeginObject());
        json.EndObject();
      }
      json.EndArray().EndObject();
    }
    json.EndArray().EndObject();
  }

  void WriteEntry(int32_t token, float logprob, JsonWriter& json) const {
    const std::string_view bytes = tokenizer().TokenBytes(token);
    json.Key("token");
    names_as_ids() ? json.String(NameById(token)) : json.String(bytes);
    json.Key("logprob").Number(FiniteLogprob(logprob)).Key("bytes").BeginArray();
    for (const char byte : bytes) json.Int(static_cast<unsigned char>(byte));
    json.EndArray();
  }

  const bool stream_;
  const bool has_tools_;
};

// How many alternatives go with each token's logprob. None for no logprobs at all.
std::optional<int64_t> ReadChatLogprobs(FieldReader& fields) {
  const Json top = fields.Take("top_logprobs");
  const int64_t alternatives = fields.Int(top).value_or(0);
  if (fields.Bool(fields.Take("logprobs")).value_or(false)) return alternatives;
  if (alternatives != 0) fields.Expect(top, "0 unless logprobs is true");
  return std::nullopt;
}

void RefuseWhatChatLacks(FieldReader& fields) {
  // With no functions, neither of the two values leads to a call.
  const Json function = fields.Take("function_call");
  if (const std::string mode = function.StringOr("none").value_or("");
      mode != "none" && mode != "auto") {
    fields.Refuse(function, R"(, except as "none" or "auto")");
  }
  fields.Ignore({"prediction"});
  fields.RefuseUnless({{"functions", "[]"},
                       {"modalities", R"(["text"])"},
                       {"verbosity", R"("medium")"},
                       {"echo", "false"}});
}

}  // namespace

void ChatCompletions(FieldReader& fields, RequestContext& context) {
  context.field_names = {{"logprobs", "top_logprobs"},
                         {"max_thinking_tokens", "thinking_token_budget"}};
  CommonFields request = ReadCommonFields(fields, context.field_names);
  Generation& generation = request.generation;
  chat::Chat chat = ReadChat(fields, context.field_names);
  generation.settings.logprobs = ReadChatLogprobs(fields);
  generation.settings.tool_choice = ReadToolChoice(fields);
  // To vLLM, -1 is no limit.
  if (const auto budget = fields.Int(fields.Take("thinking_token_budget")); budget != -1) {
    generation.settings.max_thinking_tokens = budget;
  }
  RefuseWhatChatLacks(fields);
  if (!context.Accept(fields)) return;

  auto writer = std::make_unique<ChatWriter>(context, request, /*has_tools=*/!chat.tools.empty());
  generation.prompts.emplace_back(std::move(chat));
  Generate(std::move(generation), std::move(writer), context);
}

}  // namespace sardine::api::openai

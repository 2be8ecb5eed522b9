#include "server/http/completion_request.h"

#include <algorithm>
#include <array>

#include "absl/strings/numbers.h"
#include "base/json_writer.h"
#include "base/status.h"
#include "server/http/output_fields.h"

namespace sardine::http {
namespace {

constexpr int64_t kDefaultCompletionTokens = 16;
constexpr size_t kMaxMessages = 1 << 16;

std::optional<uint64_t> ReadSeed(const Json& value, Fields& fields) {
  if (const absl::StatusOr<uint64_t> seed = value.Uint64(); seed.ok()) return *seed;
  const std::optional<int64_t> seed = fields.Int(value);
  // To vLLM and llama.cpp, -1 is no seed.
  return seed.value_or(-1) == -1 ? std::nullopt : std::optional<uint64_t>(seed);
}

std::vector<std::pair<int64_t, float>> ReadLogitBias(const Json& object, Fields& fields) {
  std::vector<std::pair<int64_t, float>> biases;
  if (!object.IsNull() && !object.IsObject()) fields.Expect(object, "an object");
  fields.Check(object.ForEachMember([&](const std::string& key, const Json& value) {
    // One spelling of each id, so that none can come twice.
    int64_t id = 0;
    if (!absl::SimpleAtoi(key, &id) || Cat(id) != key) {
      return Invalid("a key of logit_bias must be a token id, not ", Quote(key));
    }
    if (const auto bias = fields.Float(value)) biases.emplace_back(id, *bias);
    return absl::OkStatus();
  }));
  return biases;
}

std::vector<std::string> ReadStops(const Json& value, Fields& fields) {
  if (value.IsNull()) return {};
  if (value.IsString()) return {*value.String()};
  if (!value.IsArray()) fields.Expect(value, "a string or an array of strings");
  std::vector<std::string> stops;
  fields.ForEach(value, [&](const Json& stop) {
    if (auto text = fields.String(stop)) stops.push_back(*std::move(text));
  });
  return stops;
}

void ReadSampling(Fields& fields, service::GenerateRequest& out) {
  out.temperature = fields.Float(fields.Take("temperature"));
  out.top_p = fields.Float(fields.Take("top_p"));
  out.top_k = fields.Int(fields.Take("top_k"));
  out.min_p = fields.Float(fields.Take("min_p"));
  out.seed = ReadSeed(fields.Take("seed"), fields);
  out.repetition_penalty = fields.Float(fields.Take("repetition_penalty"));
  out.frequency_penalty = fields.Float(fields.Take("frequency_penalty"));
  out.presence_penalty = fields.Float(fields.Take("presence_penalty"));
  out.logit_bias = ReadLogitBias(fields.Take("logit_bias"), fields);
  out.n = fields.Int(fields.Take("n")).value_or(1);
  out.priority = fields.Int(fields.Take("priority")).value_or(0);
}

// What the two routes have in common.
CompletionRequest ReadCommon(Fields& fields) {
  CompletionRequest request;
  service::GenerateRequest& settings = request.settings;
  ReadSampling(fields, settings);
  settings.max_tokens = fields.Int(fields.Take("max_tokens"));
  if (const auto newer = fields.Int(fields.Take("max_completion_tokens"))) {
    settings.max_tokens = newer;
    request.max_tokens_field = "max_completion_tokens";
  }
  settings.min_tokens = fields.Int(fields.Take("min_tokens")).value_or(0);
  settings.stop = ReadStops(fields.Take("stop"), fields);
  settings.stop_token_ids = fields.Ids(fields.Take("stop_token_ids"));
  settings.ignore_eos = fields.Bool(fields.Take("ignore_eos")).value_or(false);
  settings.format = ReadFormat(fields);

  request.stream = fields.Bool(fields.Take("stream")).value_or(false);
  const Json options = fields.Take("stream_options");
  fields.RefuseOthers(options, {"include_usage", "continuous_usage_stats", "include_obfuscation"});
  request.include_usage = fields.Bool(options["include_usage"]).value_or(false);
  request.continuous_usage =
      fields.Bool(options["continuous_usage_stats"]).value_or(false) && request.stream;

  fields.Ignore({"metadata", "store", "service_tier", "safety_identifier", "prompt_cache_key",
                 "prompt_cache_options", "prompt_cache_retention", "cache_prompt"});
  fields.RefuseUnless({{"best_of", "1"},
                       {"use_beam_search", "false"},
                       {"length_penalty", "1"},
                       {"bad_words", "[]"},
                       {"include_stop_str_in_output", "false"},
                       {"skip_special_tokens", "true"},
                       {"spaces_between_special_tokens", "true"},
                       {"return_token_ids", "false"},
                       {"return_tokens_as_token_ids", "false"}});
  return request;
}

// Null, which a reply may have had, is empty: most templates fail on anything but a string.
std::string ReadContent(const Json& content, Fields& fields) {
  if (content.IsNull() || content.IsString()) return fields.String(content).value_or("");
  if (!content.IsArray()) fields.Expect(content, "a string or an array of parts");
  std::string text;
  const char* separator = "";
  fields.ForEach(content, [&](const Json& part) {
    if (!part.IsObject()) fields.Expect(part, "an object");
    if (fields.String(fields.Required(part["type"])) != "text") {
      fields.Refuse(part, Cat(R"(: its type must be "text", not )", part["type"].Brief()));
    }
    fields.RefuseOthers(
        part, {"type", "text", "annotations", "cache_control", "prompt_cache_breakpoint"});
    text += std::exchange(separator, "\n");
    text += fields.String(fields.Required(part["text"])).value_or("");
  });
  return text;
}

// A message's other strings, such as its name, for the template. They are copied since a template
// would take a member that is null, as clients send `tool_calls`, for one that is there.
Json ReadOtherMembers(const Json& message, Fields& fields) {
  // `parsed` is what OpenAI's client made of the content.
  constexpr std::string_view kNotCopied[] = {"role", "content", "tool_calls", "cache_control",
                                             "parsed"};
  JsonWriter copy;
  bool any = false;
  copy.BeginObject();
  fields.Check(message.ForEachMember([&](const std::string& key, const Json& value) {
    const bool empty = value.IsNull() || (value.IsArray() && value.size() == 0);
    if (empty || std::ranges::count(kNotCopied, key) > 0) return absl::OkStatus();
    if (value.IsString()) {
      copy.Key(key).String(*value.String());
      any = true;
    } else {
      fields.Refuse(value);
    }
    return absl::OkStatus();
  }));
  return any ? Json::Parse(copy.EndObject().Take(), "message").value() : Json();
}

chat::ChatMessage ReadMessage(const Json& message, Fields& fields) {
  // A model that declined to answer said so in `refusal`.
  const bool declined = message["refusal"].IsString();
  chat::ChatMessage read = {fields.String(fields.Required(message["role"])).value_or(""),
                            ReadContent(message["content"], fields),
                            ReadOtherMembers(message, fields),
                            ReadToolCalls(message["tool_calls"], fields)};
  if (declined) read.content = read.content.value_or("") + *message["refusal"].String();
  const auto has_text = [&](const char* key) { return message[key].IsString(); };
  const bool needs_none =
      read.role == "assistant" &&
      (declined || !read.tool_calls.empty() ||
       std::ranges::any_of(std::array{"reasoning_content", "reasoning", "thinking"}, has_text));
  if (!needs_none && !message.Has("content")) fields.Required(message["content"]);
  return read;
}

}  // namespace

chat::Chat ReadChat(Fields& fields) {
  chat::Chat chat;
  const Json messages = fields.Required(fields.Take("messages"));
  if (messages.size() > kMaxMessages) {
    fields.Check(
        Invalid("messages has ", messages.size(), " entries; the limit is ", kMaxMessages));
  }
  fields.ForEach(messages, [&](const Json& message) {
    if (!message.IsObject()) return fields.Expect(message, "an object");
    chat.messages.push_back(ReadMessage(message, fields));
  });
  chat.add_generation_prompt = fields.Bool(fields.Take("add_generation_prompt"));
  chat.continue_final_message = fields.Bool(fields.Take("continue_final_message")).value_or(false);
  if (const Json arguments = fields.Take("chat_template_kwargs"); !arguments.IsNull()) {
    if (!arguments.IsObject()) fields.Expect(arguments, "an object");
    chat.arguments = arguments;
  }
  chat.tools = ReadTools(fields);
  fields.RefuseUnless({{"add_special_tokens", "false"}});
  return chat;
}

CompletionRequest ReadChatRequest(Fields& fields) {
  CompletionRequest request = ReadCommon(fields);
  request.chat = true;
  chat::Chat chat = ReadChat(fields);
  request.has_tools = !chat.tools.empty();
  request.prompts.emplace_back(std::move(chat));
  const Json top = fields.Take("top_logprobs");
  const int64_t alternatives = fields.Int(top).value_or(0);
  if (fields.Bool(fields.Take("logprobs")).value_or(false)) {
    request.settings.logprobs = alternatives;
  } else if (alternatives != 0) {
    fields.Expect(top, "0 unless logprobs is true");
  }
  request.settings.tool_choice = ReadToolChoice(fields);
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
  return request;
}

CompletionRequest ReadCompletionRequest(Fields& fields) {
  CompletionRequest request = ReadCommon(fields);
  for (service::Input& prompt : fields.Inputs(fields.Required(fields.Take("prompt")))) {
    std::visit([&](auto& input) { request.prompts.emplace_back(std::move(input)); }, prompt);
  }
  service::GenerateRequest& settings = request.settings;
  settings.logprobs = fields.Int(fields.Take("logprobs"));
  settings.echo = fields.Bool(fields.Take("echo")).value_or(false);
  // Sixteen tokens would cut almost any format short.
  request.default_max_tokens = !settings.max_tokens && !settings.format;
  if (request.default_max_tokens) {
    settings.max_tokens = std::max(kDefaultCompletionTokens, settings.min_tokens);
  }
  settings.add_special_tokens = fields.Bool(fields.Take("add_special_tokens")).value_or(true);
  fields.RefuseUnless({{"suffix", R"("")"}});
  return request;
}

}  // namespace sardine::http

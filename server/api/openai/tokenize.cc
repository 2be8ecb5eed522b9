#include "server/api/openai/tokenize.h"

#include <algorithm>

#include "base/json_writer.h"
#include "server/api/openai/messages.h"
#include "server/service/checks.h"
#include "server/service/detokenize_job.h"
#include "server/service/tokenize_job.h"

namespace sardine::api::openai {

void Tokenize(FieldReader& fields, RequestContext& context) {
  context.field_names = {{"text", "prompt"}};
  fields.RefuseUnless({{"return_token_strs", "false"}});
  service::TokenizeRequest request;
  if (const Json messages = fields.Take("messages"); !messages.IsNull()) {
    if (!fields.Take("prompt").IsNull()) fields.Refuse(messages, " together with prompt");
    request.input = ReadChat(fields, context.field_names);
  } else {
    request.input = fields.String(fields.Required(fields.Take("prompt"))).value_or("");
    request.add_special_tokens = fields.Bool(fields.Take("add_special_tokens")).value_or(true);
  }
  if (!context.Accept(fields)) return;

  using Ids = std::vector<int32_t>;
  const auto write = [&choice = *context.choice](const Ids& ids) {
    JsonWriter json;
    json.BeginObject()
        .Key("count")
        .Int(std::ssize(ids))
        .Key("max_model_len")
        .Int(choice.model().info.memory.context);
    json.Key("system_fingerprint").String(choice.fingerprint());
    json.Key("tokens").BeginArray();
    for (const int32_t id : ids) json.Int(id);
    return json.EndArray().EndObject().Take();
  };
  context.Run<service::TokenizeJob>(
      std::move(request), [](const Ids& ids) { return ids.size() * 6; }, write);
}

void Detokenize(FieldReader& fields, RequestContext& context) {
  context.field_names = {{"token_ids", "tokens"}};
  service::DetokenizeRequest request = {
      fields.Ids(fields.Required(fields.Take("tokens")), service::kMaxTokenizeTokens)};
  if (!context.Accept(fields)) return;
  context.Run<service::DetokenizeJob>(
      std::move(request), [](const std::string& text) { return text.size(); },
      [&choice = *context.choice](const std::string& text) {
        JsonWriter json;
        json.BeginObject().Key("prompt").String(text);
        return json.Key("system_fingerprint").String(choice.fingerprint()).EndObject().Take();
      });
}

absl::StatusOr<std::string> TokenizerInfo(const GetRequest& request) {
  ASSIGN_OR_RETURN(const auto choice, request.models.Choose(request.model));
  const service::ServedModel& model = choice->model();
  JsonWriter json;
  const auto& named = model.tokenizer.named_tokens();
  json.BeginObject();
  for (const auto& [name, token] : named) json.Key(name).String(token);
  for (const char* name : {"bos_token", "eos_token", "pad_token"}) {
    const auto is_it = [&](const auto& entry) { return entry.first == name; };
    if (std::none_of(named.begin(), named.end(), is_it)) json.Key(name).Null();
  }
  const bool has_template = model.chat != nullptr && !model.chat->source().empty();
  json.Key("chat_template");
  has_template ? json.String(model.chat->source()) : json.Null();
  json.Key("system_fingerprint").String(choice->fingerprint());
  return json.EndObject().Take();
}

}  // namespace sardine::api::openai

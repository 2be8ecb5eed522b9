// /tokenize and /detokenize, as vLLM has them.

#include "base/json_writer.h"
#include "server/http/completion_request.h"
#include "server/http/job.h"

namespace sardine::http {

void ServeTokenize(Fields& fields, Job& job) {
  using Ids = std::vector<int32_t>;
  const auto write = [context = job.service.model().facts.memory.context](const Ids& ids) {
    JsonWriter json;
    json.BeginObject().Key("count").Int(std::ssize(ids)).Key("max_model_len").Int(context);
    json.Key("tokens").BeginArray();
    for (const int32_t id : ids) json.Int(id);
    return json.EndArray().EndObject().Take();
  };
  const auto done = job.ReplyWith<Ids>([](const Ids& ids) { return ids.size() * 6; }, write);
  fields.RefuseUnless({{"return_token_strs", "false"}});

  if (const Json messages = fields.Take("messages"); !messages.IsNull()) {
    if (!fields.Take("prompt").IsNull()) fields.Refuse(messages, " together with prompt");
    chat::Chat chat = ReadChat(fields);
    if (!job.Accept(fields)) return;
    job.spelling.renames = {{"chat has", "messages has"},
                            {"a template argument", "chat_template_kwargs"}};
    return job.Await(job.service.TokenizeChat(std::move(chat), done));
  }
  std::string text = fields.String(fields.Required(fields.Take("prompt"))).value_or("");
  const bool add_special_tokens = fields.Bool(fields.Take("add_special_tokens")).value_or(true);
  if (!job.Accept(fields)) return;
  job.spelling.renames = {{"text has", "prompt has"}, {"text:", "prompt:"}};
  job.Await(job.service.Tokenize(std::move(text), add_special_tokens, done));
}

void ServeDetokenize(Fields& fields, Job& job) {
  std::vector<int64_t> ids = fields.Ids(fields.Required(fields.Take("tokens")));
  if (!job.Accept(fields)) return;
  job.spelling.renames = {{"token_ids", "tokens"}};
  const auto done = job.ReplyWith<std::string>(
      [](const std::string& text) { return text.size(); },
      [](const std::string& text) {
        return JsonWriter().BeginObject().Key("prompt").String(text).EndObject().Take();
      });
  job.Await(job.service.Detokenize(std::move(ids), /*skip_special_tokens=*/false, done));
}

}  // namespace sardine::http

#include "server/api/responses/responses.h"

#include <memory>
#include <utility>

#include "base/url.h"
#include "server/api/responses/ids.h"
#include "server/api/responses/item_reader.h"
#include "server/api/responses/item_writer.h"
#include "server/api/sampling_fields.h"
#include "server/service/tokenize_job.h"

namespace sardine::api::responses {
namespace {

// What both routes with a body take.
struct Asked {
  Conversation conversation;
  chat::Chat chat;
  Callees callees;
  service::GenerateRequest settings;
};

std::optional<grammar::ResponseFormat> ReadTextFormat(const Json& text, FieldReader& fields) {
  fields.RefuseOthers(text, {"format", "verbosity"});
  const Json format = text["format"];
  if (format.IsNull()) return std::nullopt;
  const auto type =
      fields.OneOf(fields.Required(format["type"]), {"text", "json_object", "json_schema"});
  if (type != "json_schema") {
    fields.RefuseOthers(format, {"type"});
    if (type == "json_object") return grammar::ResponseFormat::AnyObject();
    return std::nullopt;
  }
  fields.RefuseOthers(format, {"type", "name", "description", "schema", "strict"});
  return grammar::ResponseFormat::Schema(fields.Required(format["schema"]).Detached(),
                                         "text.format.schema");
}

std::optional<std::string> ReadEffort(const Json& reasoning, FieldReader& fields) {
  fields.RefuseOthers(reasoning, {"effort", "summary", "generate_summary", "context"});
  return fields.String(reasoning["effort"]);
}

// All else that `include` can name is of hosted tools or of hidden thinking, and we have neither.
std::optional<int64_t> ReadLogprobs(FieldReader& fields) {
  constexpr size_t kMaxIncluded = 64;
  const std::vector<std::string> included = fields.Strings(fields.Take("include"), kMaxIncluded);
  const int64_t alternatives = fields.Int(fields.Take("top_logprobs")).value_or(0);
  const bool wanted = std::ranges::count(included, "message.output_text.logprobs") > 0;
  return wanted || alternatives != 0 ? std::optional(alternatives) : std::nullopt;
}

Asked ReadAsked(FieldReader& fields, RequestContext& context, ResponseStore& store) {
  context.field_names = {{"chat", "input"},
                         {"max_tokens", "max_output_tokens"},
                         {"logprobs", "top_logprobs"},
                         {"reasoning_effort", "reasoning.effort"},
                         {"template_arguments", "chat_template_kwargs"}};
  Asked asked = {ReadConversation(fields, store, context.client.tenant)};
  chat::Chat& chat = asked.chat;
  chat.messages = asked.conversation.messages;
  if (const auto text = fields.String(fields.Take("instructions")); text && !text->empty()) {
    chat.messages.insert(chat.messages.begin(), {"system", text});
  }
  if (chat.messages.empty()) fields.Expect(fields.Take("input"), "text or at least one message");
  ToolSet tools;
  if (const Json list = fields.Take("tools"); !list.IsNull()) tools.Read(list, "tools", fields);
  tools.Merge(asked.conversation.loaded);
  chat.tools = tools.Tools();
  asked.callees = tools.Names();
  chat.reasoning_effort = ReadEffort(fields.Take("reasoning"), fields);
  chat.arguments = ReadTemplateArguments(fields);
  asked.settings.tool_choice = ReadToolChoice(fields);
  asked.settings.format = ReadTextFormat(fields.Take("text"), fields);
  fields.RefuseUnless({{"truncation", R"("disabled")"}});
  return asked;
}

// The settings that a response repeats, as they were sent or else as they default.
std::string SettingsOf(FieldReader& fields, const kernels::SamplingParams& usual, bool stores) {
  const std::pair<const char*, std::string> defaults[] = {{"instructions", "null"},
                                                          {"previous_response_id", "null"},
                                                          {"max_output_tokens", "null"},
                                                          {"temperature", Cat(usual.temperature)},
                                                          {"top_p", Cat(usual.top_p)},
                                                          {"top_logprobs", "0"},
                                                          {"parallel_tool_calls", "true"},
                                                          {"tool_choice", R"("auto")"},
                                                          {"text", R"({"format":{"type":"text"}})"},
                                                          {"reasoning", "null"},
                                                          {"truncation", R"("disabled")"},
                                                          {"background", "false"},
                                                          {"metadata", "{}"}};
  JsonWriter json;
  json.BeginObject();
  for (const auto& [name, fallback] : defaults) {
    const Json sent = fields.Take(name);
    sent.IsNull() ? json.Key(name).Raw(fallback) : json.Key(name).Value(sent);
  }
  json.Key("store").Raw(stores ? "true" : "false").Key("tools").BeginArray();
  if (const Json tools = fields.Take("tools"); !tools.IsNull()) {
    fields.ForEach(tools, [&](const Json& tool) {
      if (!IsSkipped(tool)) json.Value(tool);
    });
  }
  return json.EndArray().EndObject().Take();
}

ItemWriter::Keep KeepIn(std::shared_ptr<ResponseStore> store, std::string tenant, std::string id,
                        Conversation conversation) {
  return [store = std::move(store), tenant = std::move(tenant), id = std::move(id),
          conversation = std::move(conversation)](const std::string& json,
                                                  std::span<const ReplyBlock> output) mutable {
    StoredResponse stored = {json, std::move(conversation)};
    for (const ReplyBlock& block : output) {
      stored.output.push_back({block.kind, block.text, block.id, block.name});
    }
    store->Put(tenant, id, std::move(stored));
  };
}

void Create(FieldReader& fields, RequestContext& context,
            const std::shared_ptr<ResponseStore>& store) {
  Asked asked = ReadAsked(fields, context, *store);
  Generation generation = {std::move(asked.settings)};
  service::GenerateRequest& settings = generation.settings;
  ReadSamplingFields(fields, settings);
  // Agents take a reply that was cut short for an error, so a model's default length does not
  // apply.
  settings.max_tokens = fields.Int(fields.Take("max_output_tokens")).value_or(INT32_MAX);
  settings.clamp_max_tokens = true;
  settings.logprobs = ReadLogprobs(fields);
  generation.stream = fields.Bool(fields.Take("stream")).value_or(false);
  // Nobody could ask a batch for its responses later.
  const bool stores = fields.Bool(fields.Take("store")).value_or(true) && !context.recorder;
  if (const Json metadata = fields.Take("metadata"); !metadata.IsNull() && !metadata.IsObject()) {
    fields.Expect(metadata, "an object");
  }
  fields.RefuseOthers(fields.Take("stream_options"), {"include_obfuscation", "include_usage"});
  fields.RefuseUnless({{"background", "false"}, {"context_management", "[]"}});
  fields.Ignore({"client_metadata", "max_tool_calls", "service_tier", "safety_identifier",
                 "prompt_cache_key", "prompt_cache_options", "prompt_cache_retention"});
  if (!context.Accept(fields)) return;

  const service::ServedModel& model = context.service.model();
  const auto head = std::make_shared<ResponseHead>(
      NewResponseId(), context.choice, SettingsOf(fields, model.info.generation.sampling, stores));
  context.responder->SetErrorEvent(
      [head](const http::HttpError& error) { return head->FailedEvent(error); });
  const int64_t kept_bytes = stores ? asked.conversation.Bytes() : 0;
  ItemWriter::Keep keep;
  if (stores)
    keep = KeepIn(store, context.client.tenant, head->id(), std::move(asked.conversation));
  auto writer = std::make_unique<ItemWriter>(head, *context.choice, generation.stream,
                                             std::move(asked.callees), std::move(keep), kept_bytes);
  generation.prompts.emplace_back(std::move(asked.chat));
  Generate(std::move(generation), std::move(writer), context);
}

void CountInput(FieldReader& fields, RequestContext& context, ResponseStore& store) {
  service::TokenizeRequest request = {ReadAsked(fields, context, store).chat};
  if (!context.Accept(fields)) return;
  using Ids = std::vector<int32_t>;
  const auto write = [](const Ids& ids) {
    JsonWriter json;
    json.BeginObject().Key("object").String("response.input_tokens");
    return json.Key("input_tokens").Int(std::ssize(ids)).EndObject().Take();
  };
  context.Run<service::TokenizeJob>(std::move(request), [](const Ids&) { return 0; }, write);
}

// OpenAI has further routes under the same prefix, which we do not serve.
bool MayBeId(std::string_view rest) {
  return rest != "compact" && rest.find('/') == std::string_view::npos;
}

absl::Status NoResponse(const std::string& id) {
  return absl::NotFoundError(Cat("no response ", Quote(id), " is stored for this key"));
}

absl::StatusOr<std::string> Retrieve(const GetRequest& request, ResponseStore& store) {
  if (QueryValue(request.target, "stream") == "true") {
    return UnsupportedField(Field::AsSent("stream"), " is not supported for a stored response");
  }
  const auto stored = store.Find(request.client.tenant, request.rest);
  if (stored == nullptr) return NoResponse(request.rest);
  return stored->json;
}

absl::StatusOr<std::string> Delete(const GetRequest& request, ResponseStore& store) {
  if (!store.Erase(request.client.tenant, request.rest)) return NoResponse(request.rest);
  JsonWriter json;
  json.BeginObject().Key("id").String(request.rest).Key("object").String("response.deleted");
  return json.Key("deleted").Raw("true").EndObject().Take();
}

}  // namespace

std::vector<Route> Routes() {
  const auto store = std::make_shared<ResponseStore>(ResponseStore::Limits());
  const auto create = [store](FieldReader& fields, RequestContext& context) {
    Create(fields, context, store);
  };
  const auto count = [store](FieldReader& fields, RequestContext& context) {
    CountInput(fields, context, *store);
  };
  return {{"/v1/responses", create, "generate"},
          {"/v1/responses/input_tokens", count, "generate"},
          {.path = "/v1/responses/",
           .handler = [store](const GetRequest& request) { return Retrieve(request, *store); },
           .takes = MayBeId,
           .on_delete = [store](const GetRequest& request) { return Delete(request, *store); }}};
}

}  // namespace sardine::api::responses

#include "server/api/responses/item_reader.h"

#include <set>
#include <utility>

#include "absl/strings/str_join.h"
#include "base/json_writer.h"
#include "server/api/chat_builder.h"
#include "server/api/responses/ids.h"
#include "server/service/checks.h"

namespace sardine::api::responses {
namespace {

// Of all that one request takes from the store. A body may have as much.
constexpr int64_t kMaxRecalledBytes = 16 << 20;

// An item's members other than those read here are its client's bookkeeping.
class ItemReader {
 public:
  ItemReader(FieldReader& fields, ResponseStore& store, const std::string& tenant)
      : fields_(fields), store_(store), tenant_(tenant) {}

  Conversation Read() {
    const Json previous = fields_.Take("previous_response_id");
    if (const auto id = fields_.String(previous)) ReadPrevious(*id, previous);
    const Json input = fields_.Take("input");
    if (previous.IsNull()) fields_.Required(input);
    if (input.IsString()) {
      builder_.AddMessage("user", *input.String());
    } else if (!input.IsNull()) {
      if (!input.IsArray()) fields_.Expect(input, "a string or an array of items");
      fields_.Limit(input, service::kMaxMessages);
      int64_t index = 0;
      fields_.ForEach(input, [&](const Json& item) { ReadItem(item, index++); });
    }
    Conversation conversation = {builder_.Take(), std::move(loaded_)};
    fields_.Check(service::CheckCount(Field::AsSent("input"), conversation.messages.size(),
                                      service::kMaxMessages, "messages with the earlier ones"));
    return conversation;
  }

 private:
  void NotStored(const Json& id, std::string_view what) {
    fields_.Fail(id, absl::StatusCode::kNotFound,
                 Cat("is ", id.Brief(), ", and no such ", what, " is stored for this key"));
  }

  // Whether so much more may be taken.
  bool Recall(const Json& id, int64_t bytes) {
    recalled_bytes_ += bytes;
    if (recalled_bytes_ <= kMaxRecalledBytes) return true;
    fields_.Fail(id, absl::StatusCode::kResourceExhausted,
                 Cat("brings back more than the limit of ", kMaxRecalledBytes, " bytes"));
    return false;
  }

  void ReadPrevious(const std::string& id, const Json& field) {
    const std::shared_ptr<const StoredResponse> stored = store_.Find(tenant_, id);
    if (stored == nullptr) return NotStored(field, "response");
    if (!Recall(field, stored->conversation.Bytes())) return;
    builder_ = ChatBuilder(stored->conversation.messages);
    loaded_ = stored->conversation.loaded;
    for (const ReplyBlock& block : stored->output) AddBlock(block);
  }

  void ReadReference(const Json& field) {
    const std::optional<ItemId> id = ItemId::Parse(fields_.RequiredString(field));
    if (!id) return NotStored(field, "item");
    const auto stored = store_.Find(tenant_, id->response);
    if (stored == nullptr || id->index >= stored->output.size()) return NotStored(field, "item");
    // Repeats would let a small body make a large conversation.
    if (!referred_.emplace(id->response, id->index).second) {
      return fields_.Fail(field, absl::StatusCode::kInvalidArgument,
                          "repeats an earlier reference");
    }
    const ReplyBlock& block = stored->output[id->index];
    if (Recall(field, std::ssize(block.text))) AddBlock(block);
  }

  void AddBlock(const ReplyBlock& block) {
    if (block.kind == ReplyBlock::Kind::kThinking) return builder_.AddThinking(block.text);
    if (block.kind == ReplyBlock::Kind::kText) return builder_.AddAnswer(block.text);
    builder_.AddCall({block.id, block.name, block.text});
  }

  void ReadItem(const Json& item, int64_t index) {
    if (!item.IsObject()) return fields_.Expect(item, "an object");
    const bool bare_id = item.Has("id") && !item.Has("role") && !item.Has("content");
    const std::string type =
        fields_.String(item["type"]).value_or(bare_id ? "item_reference" : "message");
    if (type == "message") return ReadMessage(item);
    if (type == "reasoning") return ReadReasoning(item);
    if (type == "item_reference") return ReadReference(item["id"]);
    if (type == "function_call") return AddCall(item, NameOf(item), ArgumentsIn(item));
    if (type == "tool_search_call") return AddCall(item, kSearchName, ArgumentsIn(item));
    if (type == "custom_tool_call") {
      return AddCall(item, NameOf(item), CustomArguments(fields_.RequiredString(item["input"])));
    }
    if (type == "function_call_output" || type == "custom_tool_call_output") {
      return AddResult(item, TextOf(fields_.Required(item["output"])));
    }
    if (type != "additional_tools" && type != "tool_search_output") {
      return fields_.RefuseType(item, "that of a message, reasoning, or a client's call or output");
    }
    const std::vector<std::string> names =
        loaded_.Read(fields_.Required(item["tools"]), Cat("input[", index, "].tools"), fields_);
    if (type == "additional_tools") return;
    AddResult(item, names.empty() ? "No tool was found."
                                  : "These tools can now be called: " + absl::StrJoin(names, ", "));
  }

  void ReadMessage(const Json& item) {
    const auto role =
        fields_.OneOf(fields_.Required(item["role"]), {"user", "assistant", "system", "developer"});
    std::string text = TextOf(fields_.Required(item["content"]));
    if (role == "assistant") return builder_.AddAnswer(text);
    builder_.AddMessage(role.value_or(""), std::move(text));
  }

  // A summary stands in for thinking that another server kept to itself.
  void ReadReasoning(const Json& item) {
    const Json parts = item[item["content"].size() > 0 ? "content" : "summary"];
    if (!parts.IsNull()) builder_.AddThinking(TextOf(parts));
  }

  std::string TextOf(const Json& content) {
    if (content.IsString()) return *content.String();
    if (!content.IsArray()) fields_.Expect(content, "a string or an array of parts");
    std::string text;
    const char* separator = "";
    fields_.ForEach(content, [&](const Json& part) {
      if (!part.IsObject()) return fields_.Expect(part, "an object");
      const std::string type = fields_.RequiredString(part["type"]);
      const bool is_text = type == "input_text" || type == "output_text" || type == "text" ||
                           type == "reasoning_text" || type == "summary_text";
      if (!is_text && type != "refusal")
        fields_.RefuseType(part, R"("input_text" or "output_text")");
      text += std::exchange(separator, "\n");
      text += fields_.RequiredString(part[is_text ? "text" : "refusal"]);
    });
    return text;
  }

  std::string NameOf(const Json& call) {
    return Callee{.name = fields_.RequiredString(call["name"]),
                  .space = fields_.String(call["namespace"]).value_or("")}
        .FullName();
  }

  std::string ArgumentsIn(const Json& call) {
    const Json arguments = call["arguments"];
    if (arguments.IsObject()) return JsonWriter().Value(arguments).Take();
    return fields_.String(arguments).value_or("");
  }

  void AddCall(const Json& item, std::string name, std::string arguments) {
    builder_.AddCall(
        {fields_.RequiredString(item["call_id"]), std::move(name), std::move(arguments)});
  }

  void AddResult(const Json& item, std::string text) {
    builder_.AddResult(fields_.RequiredString(item["call_id"]), std::move(text));
  }

  FieldReader& fields_;
  ResponseStore& store_;
  const std::string& tenant_;
  ChatBuilder builder_;
  ToolSet loaded_;
  std::set<std::pair<std::string, size_t>> referred_;
  int64_t recalled_bytes_ = 0;
};

}  // namespace

Conversation ReadConversation(FieldReader& fields, ResponseStore& store,
                              const std::string& tenant) {
  return ItemReader(fields, store, tenant).Read();
}

}  // namespace sardine::api::responses

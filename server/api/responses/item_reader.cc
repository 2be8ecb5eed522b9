#include "server/api/responses/item_reader.h"

#include <set>
#include <utility>

#include "absl/strings/str_join.h"
#include "base/json_writer.h"
#include "server/api/chat_builder.h"
#include "server/api/image_fields.h"
#include "server/api/responses/ids.h"
#include "server/service/checks.h"

namespace sardine::api::responses {
namespace {

// Of all that one request takes from the store, but for pictures, which it does not copy. A body
// may have as much.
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
      builder_.AddMessage({"user", *input.String()});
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
    std::vector<chat::ChatMessage> messages = stored->conversation.messages;
    for (chat::ChatMessage& message : messages) {
      for (chat::Seam& seam : message.seams) {
        if (seam.image) seam.image->field = "previous_response_id";
      }
    }
    builder_ = ChatBuilder(std::move(messages));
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
    if (type == "message") return ReadMessage(item, index);
    if (type == "reasoning") return ReadReasoning(item);
    if (type == "item_reference") return ReadReference(item["id"]);
    if (type == "function_call") return AddCall(item, NameOf(item), ArgumentsIn(item));
    if (type == "tool_search_call") return AddCall(item, kSearchName, ArgumentsIn(item));
    if (type == "custom_tool_call") {
      return AddCall(item, NameOf(item), CustomArguments(fields_.RequiredString(item["input"])));
    }
    if (type == "function_call_output" || type == "custom_tool_call_output") {
      return AddResult(
          item,
          PartsOf(fields_.Required(item["output"]), Cat("input[", index, "].output")).Take("tool"));
    }
    if (type != "additional_tools" && type != "tool_search_output") {
      return fields_.RefuseType(item, "that of a message, reasoning, or a client's call or output");
    }
    const std::vector<std::string> names =
        loaded_.Read(fields_.Required(item["tools"]), Cat("input[", index, "].tools"), fields_);
    if (type == "additional_tools") return;
    AddResult(item, {"tool", names.empty()
                                 ? "No tool was found."
                                 : "These tools can now be called: " + absl::StrJoin(names, ", ")});
  }

  void ReadMessage(const Json& item, int64_t index) {
    const auto role =
        fields_.OneOf(fields_.Required(item["role"]), {"user", "assistant", "system", "developer"});
    const Json content = fields_.Required(item["content"]);
    if (role == "assistant") return builder_.AddAnswer(TextOf(content));
    builder_.AddMessage(
        PartsOf(content, Cat("input[", index, "].content")).Take(role.value_or("")));
  }

  // A summary stands in for thinking that another server kept to itself.
  void ReadReasoning(const Json& item) {
    const Json parts = item[item["content"].size() > 0 ? "content" : "summary"];
    if (!parts.IsNull()) builder_.AddThinking(TextOf(parts));
  }

  // Without a `path`, it may have no pictures.
  chat::ContentBuilder PartsOf(const Json& content, const std::string& path) {
    chat::ContentBuilder parts;
    if (content.IsString()) {
      parts.AddText(*content.String());
      return parts;
    }
    if (!content.IsArray()) fields_.Expect(content, "a string or an array of parts");
    int64_t index = -1;
    fields_.ForEach(content, [&](const Json& part) {
      ++index;
      if (!part.IsObject()) return fields_.Expect(part, "an object");
      const std::string type = fields_.RequiredString(part["type"]);
      if (type == "input_image" && !path.empty()) {
        return parts.AddImage(ReadImagePart(part, Cat(path, "[", index, "]"), fields_));
      }
      const bool is_text = type == "input_text" || type == "output_text" || type == "text" ||
                           type == "reasoning_text" || type == "summary_text";
      if (!is_text && type != "refusal") {
        fields_.RefuseType(part, path.empty() ? R"("input_text" or "output_text")"
                                              : R"("input_text", "input_image" or "output_text")");
      }
      parts.AddText(fields_.RequiredString(part[is_text ? "text" : "refusal"]));
    });
    return parts;
  }

  std::string TextOf(const Json& content) {
    return PartsOf(content, "").Take("").content.value_or("");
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

  void AddResult(const Json& item, chat::ChatMessage result) {
    builder_.AddResult(fields_.RequiredString(item["call_id"]), std::move(result));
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

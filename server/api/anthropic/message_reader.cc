#include "server/api/anthropic/message_reader.h"

#include <optional>
#include <set>
#include <utility>

#include "absl/strings/match.h"
#include "base/json_writer.h"
#include "server/api/anthropic/signature.h"
#include "server/api/chat_builder.h"
#include "server/api/image_fields.h"
#include "server/service/checks.h"
#include "server/tools/tool_prompt.h"

namespace sardine::api::anthropic {
namespace {

// Claude Code starts its system prompt with a hash, which would defeat the prefix cache.
constexpr std::string_view kBillingHeader = "x-anthropic-billing-header";

void AddLine(std::string_view line, std::optional<std::string>& text) {
  text ? text->append("\n").append(line) : text.emplace(line);
}

class MessageReader {
 public:
  explicit MessageReader(FieldReader& fields) : fields_(fields) {}

  chat::Chat Read() {
    if (const Json system = fields_.Take("system"); !system.IsNull()) ReadSystem(system);
    const Json messages = fields_.Required(fields_.Take("messages"));
    fields_.Limit(messages, service::kMaxMessages);
    int64_t place = 0;
    fields_.ForEach(messages, [&](const Json& message) { ReadMessage(message, place++); });
    if (messages.size() == 0) fields_.Expect(messages, "an array with at least one message");
    if (const Json tools = fields_.Take("tools"); !tools.IsNull()) {
      fields_.Limit(tools, tools::kMaxTools);
      int64_t index = 0;
      fields_.ForEach(tools, [&](const Json& tool) { ReadTool(tool, index++); });
    }
    chat_.messages = builder_.Take();
    if (fields_.ok())
      fields_.Check(service::CheckCount(Field("messages"), chat_.messages.size(),
                                        service::kMaxMessages, "turns and results"));
    ContinueLastAnswer();
    return std::move(chat_);
  }

 private:
  // A string stands for one text block. Other blocks go to `other`, with their type and index.
  void ForEachBlock(const Json& content, absl::FunctionRef<void(std::string_view)> text,
                    absl::FunctionRef<void(const Json&, const std::string&, int64_t)> other) {
    if (content.IsString()) return text(*content.String());
    if (!content.IsArray()) fields_.Expect(content, "a string or an array of blocks");
    int64_t index = -1;
    fields_.ForEach(content, [&](const Json& block) {
      ++index;
      if (!block.IsObject()) return fields_.Expect(block, "an object");
      const std::string type = fields_.RequiredString(block["type"]);
      if (type != "text") return other(block, type, index);
      fields_.RefuseOthers(block, {"type", "text", "cache_control", "citations", "parsed_output"});
      text(fields_.RequiredString(block["text"]));
    });
  }

  void ReadMessage(const Json& message, int64_t index) {
    if (!message.IsObject()) return fields_.Expect(message, "an object");
    fields_.RefuseOthers(message, {"role", "content", "output_config"});
    const auto role =
        fields_.OneOf(fields_.Required(message["role"]), {"user", "assistant", "system"});
    const Json config = message["output_config"];
    fields_.RefuseOthers(config, {"effort"});
    if (auto effort = fields_.String(config["effort"])) chat_.reasoning_effort = std::move(effort);
    const Json content = message["content"];
    if (role == "user") ReadUser(fields_.Required(content), Cat("messages[", index, "]"));
    if (role == "assistant") ReadAssistant(fields_.Required(content));
    if (role == "system" && (config.IsNull() || !content.IsNull())) {
      ReadSystem(fields_.Required(content));
    }
  }

  void ReadSystem(const Json& content) {
    std::optional<std::string> text;
    const auto add = [&](std::string_view line) {
      if (line.starts_with(kBillingHeader)) {
        const size_t end = line.find('\n');
        line.remove_prefix(end == std::string_view::npos ? line.size() : end + 1);
        if (line.empty()) return;
      }
      AddLine(line, text);
    };
    ForEachBlock(content, add, [&](const Json& block, const std::string& type, int64_t) {
      if (type != "tool_addition") return fields_.RefuseType(block, R"("text" or "tool_addition")");
      const Json tool = fields_.Required(block["tool"]);
      fields_.OneOf(fields_.Required(tool["type"]), {"tool_reference"});
      loaded_.insert(fields_.RequiredString(tool["name"]));
    });
    if (text) builder_.AddMessage({"system", std::move(text)});
  }

  void ReadUser(const Json& content, const std::string& path) {
    chat::ContentBuilder parts;
    if (content.IsArray() && content.size() == 0) parts.AddText("");
    const auto end_turn = [&] {
      if (!parts.empty()) builder_.AddMessage(parts.Take("user"));
    };
    ForEachBlock(
        content, [&](std::string_view text) { parts.AddText(std::string(text)); },
        [&](const Json& block, const std::string& type, int64_t index) {
          const std::string own = Cat(path, ".content[", index, "]");
          if (type == "image") return parts.AddImage(ReadImageBlock(block, own, fields_));
          if (type != "tool_result") {
            return fields_.RefuseType(block, R"("text", "image" or "tool_result")");
          }
          end_turn();
          ReadResult(block, own);
        });
    end_turn();
  }

  void ReadResult(const Json& result, const std::string& path) {
    fields_.RefuseOthers(result, {"type", "tool_use_id", "content", "is_error", "cache_control"});
    chat::ContentBuilder parts;
    const auto add = [&](std::string_view text) { parts.AddText(std::string(text)); };
    const auto other = [&](const Json& block, const std::string& type, int64_t index) {
      if (type == "image") {
        return parts.AddImage(ReadImageBlock(block, Cat(path, ".content[", index, "]"), fields_));
      }
      if (type != "tool_reference") {
        return fields_.RefuseType(block, R"("text", "image" or "tool_reference")");
      }
      add(*loaded_.insert(fields_.RequiredString(block["tool_name"])).first);
    };
    if (!result["content"].IsNull()) ForEachBlock(result["content"], add, other);
    chat::ChatMessage message = parts.Take("tool");
    // Templates have no place for the flag.
    if (fields_.Bool(result["is_error"]).value_or(false) &&
        !absl::StartsWithIgnoreCase(message.content.value_or(""), "error")) {
      message.Prepend("Error: ");
    }
    builder_.AddResult(fields_.RequiredString(result["tool_use_id"]), std::move(message));
  }

  void ReadAssistant(const Json& content) {
    if (content.IsArray() && content.size() == 0) builder_.AddAnswer("");
    ForEachBlock(
        content, [&](std::string_view text) { builder_.AddAnswer(text); },
        [&](const Json& block, const std::string& type, int64_t) {
          if (type == "tool_use") return ReadCall(block);
          if (type == "thinking") return ReadThinking(block);
          // Only the server that wrote that one can read it.
          if (type == "redacted_thinking") return;
          fields_.RefuseType(block, R"("text", "thinking" or "tool_use")");
        });
  }

  void ReadThinking(const Json& block) {
    fields_.RefuseOthers(block, {"type", "thinking", "signature", "cache_control"});
    const std::string text = fields_.RequiredString(block["thinking"]);
    const std::string signature = fields_.String(block["signature"]).value_or("");
    builder_.AddThinking(text.empty() ? ThinkingIn(signature) : text);
  }

  void ReadCall(const Json& block) {
    fields_.RefuseOthers(block, {"type", "id", "name", "input", "caller", "cache_control"});
    const Json input = fields_.Required(block["input"]);
    if (!input.IsObject()) fields_.Expect(input, "an object");
    builder_.AddCall({fields_.RequiredString(block["id"]), fields_.RequiredString(block["name"]),
                      JsonWriter().Value(input).Take()});
  }

  void ReadTool(const Json& tool, int64_t index) {
    if (!tool.IsObject()) return fields_.Expect(tool, "an object");
    if (fields_.String(tool["type"]).value_or("custom") != "custom") {
      return fields_.RefuseType(tool, R"("custom")");
    }
    fields_.RefuseOthers(tool,
                         {"type", "name", "description", "input_schema", "strict", "input_examples",
                          "defer_loading", "eager_input_streaming", "cache_control"});
    chat::Tool read = {fields_.RequiredString(tool["name"]), fields_.String(tool["description"]),
                       fields_.Required(tool["input_schema"]).Detached(),
                       fields_.Bool(tool["strict"]).value_or(false), Cat("tools[", index, "]")};
    if (const Json examples = tool["input_examples"]; !examples.IsNull()) {
      fields_.ForEach(examples, [&](const Json& example) {
        AddLine("Example input: " + JsonWriter().Value(example).Take(), read.description);
      });
    }
    const bool deferred = fields_.Bool(tool["defer_loading"]).value_or(false);
    if (!deferred || loaded_.contains(read.name)) chat_.tools.push_back(std::move(read));
  }

  void ContinueLastAnswer() {
    if (chat_.messages.empty()) return;
    const chat::ChatMessage& last = chat_.messages.back();
    if (last.role != "assistant" || !last.tool_calls.empty()) return;
    if (last.content == "" && last.fields.IsNull()) {
      chat_.messages.pop_back();
    } else {
      chat_.continue_final_message = true;
    }
  }

  FieldReader& fields_;
  ChatBuilder builder_;
  chat::Chat chat_;
  std::set<std::string> loaded_;  // The deferred tools that the conversation has referred to.
};

}  // namespace

chat::Chat ReadChat(FieldReader& fields) { return MessageReader(fields).Read(); }

}  // namespace sardine::api::anthropic

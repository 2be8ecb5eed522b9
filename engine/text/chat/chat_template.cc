#include "engine/text/chat/chat_template.h"

#include <optional>

#include "engine/files/file.h"
#include "engine/text/chat/prompt.h"
#include "kernels/base/status.h"

namespace sardine {

struct ChatTemplate::State {
  const Tokenizer& tokenizer;
  bool allow_special_tokens;
  absl::StatusOr<jinja::Template> parsed;
  std::string source;
  absl::StatusOr<jinja::Template> for_tools;
};

namespace {

// The longest templates in use are about 20 KB.
constexpr int64_t kMaxSourceBytes = 1 << 20;

// Empty if the model has no template at all.
absl::StatusOr<std::string> ModelsSource(const std::filesystem::path& folder,
                                         std::string_view wanted) {
  const bool usual = wanted == "default";
  const std::filesystem::path file =
      folder /
      (usual ? "chat_template.jinja" : Cat("additional_chat_templates/", wanted, ".jinja"));
  if (Exists(file)) return ReadFile(file, kMaxSourceBytes);
  ASSIGN_OR_RETURN(const Json config, Json::LoadIfPresent(folder / "tokenizer_config.json"));
  const Json given = config["chat_template"];
  if (!given.IsArray()) return usual ? given.StringOr("") : "";
  std::optional<Json> chosen;
  RETURN_IF_ERROR(given.ForEach([&](const Json& entry) {
    ASSIGN_OR_RETURN(const std::string name, entry["name"].String());
    if (name == wanted) chosen = entry["template"];
    return absl::OkStatus();
  }));
  if (!chosen) return Invalid("none of its templates is named ", Quote(wanted));
  return chosen->String();
}

absl::StatusOr<jinja::Template> Parse(std::string_view source) {
  if (source.empty()) return Invalid("it is empty");
  if (source.size() > kMaxSourceBytes) return Invalid("it is over ", kMaxSourceBytes, " bytes");
  return jinja::Template::Parse(source);
}

}  // namespace

absl::StatusOr<std::unique_ptr<ChatTemplate>> ChatTemplate::Load(
    const std::filesystem::path& folder, const Tokenizer& tokenizer, const ChatOptions& options) {
  const std::filesystem::path& file = options.template_file;
  const absl::StatusOr<std::string> read =
      file.empty() ? ModelsSource(folder, "default") : ReadFile(file, kMaxSourceBytes);
  std::string source = read.value_or("");
  absl::StatusOr<jinja::Template> parsed = read.ok() ? Parse(source) : read.status();
  if (!file.empty()) {
    RETURN_IF_ERROR(read.status());
    RETURN_IF_ERROR(Annotate(parsed.status(), file.string()));
  } else if (read.ok() && source.empty()) {
    parsed = absl::FailedPreconditionError(
        "the model has no chat template; give one with --chat-template");
  } else if (!parsed.ok()) {
    parsed = absl::FailedPreconditionError(
        Cat("the model's chat template cannot be used: ", parsed.status().message()));
  }
  if (source.starts_with("\xEF\xBB\xBF")) source.erase(0, 3);
  const std::string for_tools = file.empty() ? ModelsSource(folder, "tool_use").value_or("") : "";
  return std::unique_ptr<ChatTemplate>(new ChatTemplate(
      std::make_unique<State>(State{tokenizer, options.allow_special_tokens, std::move(parsed),
                                    std::move(source), Parse(for_tools)})));
}

ChatTemplate::ChatTemplate(std::unique_ptr<const State> state) : state_(std::move(state)) {}
ChatTemplate::~ChatTemplate() = default;
const absl::Status& ChatTemplate::status() const { return state_->parsed.status(); }
const std::string& ChatTemplate::source() const { return state_->source; }

absl::StatusOr<Prompt> ChatTemplate::Render(const Chat& chat,
                                            const std::atomic<bool>* cancelled) const {
  RETURN_IF_ERROR(status());
  const bool for_tools = state_->for_tools.ok() && !chat.arguments["tools"].IsNull();
  jinja::Heap heap(cancelled);
  return RenderPrompt(for_tools ? *state_->for_tools : *state_->parsed, chat,
                      state_->tokenizer.named_tokens(), heap);
}

absl::StatusOr<std::vector<int32_t>> ChatTemplate::Tokenize(
    const Prompt& prompt, int64_t max_tokens, const std::atomic<bool>* cancelled) const {
  // The template writes BOS itself, if the model wants it.
  EncodeOptions options = {
      .add_special_tokens = false, .max_tokens = max_tokens, .cancelled = cancelled};
  if (!state_->allow_special_tokens) options.plain = prompt.typed;
  return state_->tokenizer.Encode(prompt.text, options);
}

absl::StatusOr<std::vector<int32_t>> ChatTemplate::Encode(
    const Chat& chat, int64_t max_tokens, const std::atomic<bool>* cancelled) const {
  ASSIGN_OR_RETURN(const Prompt prompt, Render(chat, cancelled));
  return Tokenize(prompt, max_tokens, cancelled);
}

}  // namespace sardine

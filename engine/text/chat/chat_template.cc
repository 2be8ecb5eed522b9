#include "engine/text/chat/chat_template.h"

#include "base/file.h"
#include "base/status.h"
#include "engine/text/chat/prompt.h"
#include "engine/text/template_files.h"

namespace sardine::chat {

struct ChatTemplate::State {
  const text::Tokenizer& tokenizer;
  bool allow_special_tokens;
  absl::StatusOr<jinja::Template> parsed;
  std::string source;
  absl::StatusOr<jinja::Template> for_tools;
  std::unique_ptr<ChatTemplate> for_images;
};

namespace {

absl::StatusOr<jinja::Template> Parse(std::string_view source) {
  if (source.empty()) return Invalid("it is empty");
  if (source.size() > text::kMaxTemplateBytes)
    return Invalid("it is over ", text::kMaxTemplateBytes, " bytes");
  return jinja::Template::Parse(source);
}

absl::Status Unusable(std::string_view which, const absl::Status& why) {
  return absl::FailedPreconditionError(
      Cat("the model's ", which, " cannot be used: ", why.message()));
}

absl::StatusOr<text::TemplateSources> OperatorsSource(const std::filesystem::path& file) {
  ASSIGN_OR_RETURN(std::string source, ReadFile(file, text::kMaxTemplateBytes));
  return text::TemplateSources{.usual = std::move(source)};
}

}  // namespace

absl::StatusOr<std::unique_ptr<ChatTemplate>> ChatTemplate::Load(
    const absl::StatusOr<text::TemplateSources>& own, const text::Tokenizer& tokenizer,
    const ChatOptions& options) {
  const std::filesystem::path& file = options.template_file;
  const absl::StatusOr<text::TemplateSources> read = file.empty() ? own : OperatorsSource(file);
  text::TemplateSources sources = read.value_or(text::TemplateSources());
  absl::StatusOr<jinja::Template> parsed = read.ok() ? Parse(sources.usual) : read.status();
  if (!file.empty()) {
    RETURN_IF_ERROR(read.status());
    RETURN_IF_ERROR(Annotate(parsed.status(), file.string()));
  } else if (read.ok() && sources.usual.empty()) {
    parsed = absl::FailedPreconditionError(
        "the model has no chat template; give one with --chat-template");
  } else if (!parsed.ok()) {
    parsed = Unusable("chat template", parsed.status());
  }
  absl::StatusOr<jinja::Template> for_tools =
      sources.for_tools.empty() ? parsed : Parse(sources.for_tools);
  if (!sources.for_tools.empty() && !for_tools.ok()) {
    for_tools = Unusable("chat template for tools", for_tools.status());
  }
  std::unique_ptr<ChatTemplate> for_images;
  if (!sources.for_images.ok()) {
    ASSIGN_OR_RETURN(for_images, Load(sources.for_images.status(), tokenizer, options));
  } else if (!sources.for_images->empty()) {
    ASSIGN_OR_RETURN(for_images,
                     Load(text::TemplateSources{*sources.for_images}, tokenizer, options));
  }
  if (sources.usual.starts_with("\xEF\xBB\xBF")) sources.usual.erase(0, 3);
  return std::unique_ptr<ChatTemplate>(new ChatTemplate(std::make_unique<State>(
      State{tokenizer, options.allow_special_tokens, std::move(parsed), std::move(sources.usual),
            std::move(for_tools), std::move(for_images)})));
}

ChatTemplate::ChatTemplate(std::unique_ptr<const State> state) : state_(std::move(state)) {}
ChatTemplate::~ChatTemplate() = default;
const absl::Status& ChatTemplate::status() const { return state_->parsed.status(); }
const absl::Status& ChatTemplate::tools_status() const { return state_->for_tools.status(); }
const std::string& ChatTemplate::source() const { return state_->source; }
const ChatTemplate* ChatTemplate::for_images() const { return state_->for_images.get(); }

absl::StatusOr<Prompt> ChatTemplate::Render(const Chat& chat, const std::atomic<bool>* cancelled,
                                            int64_t max_steps) const {
  const bool for_tools = !chat.arguments["tools"].IsNull();
  RETURN_IF_ERROR(for_tools ? tools_status() : status());
  jinja::Heap heap(cancelled, chat.clock.get());
  heap.LowerMaxSteps(max_steps);
  return RenderPrompt(for_tools ? *state_->for_tools : *state_->parsed, chat,
                      state_->tokenizer.named_tokens(), heap);
}

absl::StatusOr<std::vector<int32_t>> ChatTemplate::Tokenize(
    const Prompt& prompt, int64_t max_tokens, const std::atomic<bool>* cancelled) const {
  // The template writes BOS itself, if the model wants it.
  text::EncodeOptions options = {
      .add_special_tokens = false, .max_tokens = max_tokens, .cancelled = cancelled};
  if (!state_->allow_special_tokens) options.plain = prompt.typed;
  return state_->tokenizer.Encode(prompt.text, options);
}

absl::StatusOr<std::vector<int32_t>> ChatTemplate::Encode(
    const Chat& chat, int64_t max_tokens, const std::atomic<bool>* cancelled) const {
  ASSIGN_OR_RETURN(const Prompt prompt, Render(chat, cancelled));
  return Tokenize(prompt, max_tokens, cancelled);
}

}  // namespace sardine::chat

#include "engine/text/template_files.h"

#include "base/file.h"
#include "base/json.h"
#include "base/status.h"

namespace sardine::text {
namespace {

// One template, a list of named ones, or an object of them.
absl::StatusOr<TemplateSources> SourcesIn(const Json& given) {
  TemplateSources sources;
  if (!given.IsArray() && !given.IsObject()) {
    ASSIGN_OR_RETURN(sources.usual, given.StringOr(""));
    return sources;
  }
  Json usual = given["default"];
  Json for_tools = given["tool_use"];
  if (given.IsArray()) {
    RETURN_IF_ERROR(given.ForEach([&](const Json& entry) {
      ASSIGN_OR_RETURN(const std::string name, entry["name"].String());
      if (name == "default") usual = entry["template"];
      if (name == "tool_use") for_tools = entry["template"];
      return absl::OkStatus();
    }));
  }
  if (usual.IsNull()) return Invalid(R"(none of its templates is named "default")");
  ASSIGN_OR_RETURN(sources.usual, usual.String());
  ASSIGN_OR_RETURN(sources.for_tools, for_tools.StringOr(""));
  return sources;
}

// In `transformers` a processor prefers these to the tokenizer's, and some models have both.
absl::StatusOr<std::string> ProcessorsOwn(const std::filesystem::path& folder) {
  for (const char* name : {"processor_config.json", "chat_template.json"}) {
    ASSIGN_OR_RETURN(const Json json, Json::LoadIfPresent(folder / name));
    ASSIGN_OR_RETURN(TemplateSources sources, SourcesIn(json["chat_template"]));
    if (!sources.usual.empty()) return std::move(sources.usual);
  }
  return "";
}

}  // namespace

absl::StatusOr<TemplateSources> TemplateSources::Read(const std::filesystem::path& folder) {
  const auto read = [&](const char* name) -> absl::StatusOr<std::string> {
    return Exists(folder / name) ? ReadFile(folder / name, kMaxTemplateBytes) : "";
  };
  TemplateSources sources;
  for (const char* name : {"additional_chat_templates/default.jinja", "chat_template.jinja"}) {
    if (!sources.usual.empty()) break;
    ASSIGN_OR_RETURN(sources.usual, read(name));
  }
  // A file of its own hides all the templates in JSON.
  for (const char* name : {"tokenizer_config.json", "chat_template.json"}) {
    if (!sources.usual.empty()) break;
    ASSIGN_OR_RETURN(const Json json, Json::LoadIfPresent(folder / name));
    ASSIGN_OR_RETURN(sources, SourcesIn(json["chat_template"]));
  }
  ASSIGN_OR_RETURN(std::string for_tools, read("additional_chat_templates/tool_use.jinja"));
  if (!for_tools.empty()) sources.for_tools = std::move(for_tools);
  sources.for_images = ProcessorsOwn(folder);
  if (sources.for_images.value_or("") == sources.usual) sources.for_images = "";
  return sources;
}

}  // namespace sardine::text

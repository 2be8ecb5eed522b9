#include "server/cli/config_file.h"

#include <algorithm>
#include <span>

#include "base/file.h"
#include "base/status.h"

namespace sardine::cli {
namespace {

// Turns comments into spaces, so that an error still names the right line.
absl::Status BlankComments(std::string& text) {
  bool in_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '"') in_string = !in_string;
    const std::string_view rest = std::string_view(text).substr(i);
    if (in_string && text[i] == '\\') ++i;
    const bool block = rest.starts_with("/*");
    if (in_string || !(block || rest.starts_with("//") || rest.starts_with('#'))) continue;
    const size_t last = block ? rest.find("*/", 2) : std::min(rest.find('\n'), rest.size());
    if (last == std::string_view::npos) return Invalid("a /* comment has no end");
    const std::span<char> comment(&text[i], block ? last + 2 : last);
    std::ranges::replace_if(comment, [](char c) { return c != '\n'; }, ' ');
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Json> ReadConfigFile(const std::string& path) {
  constexpr int64_t kMaxConfigBytes = 1 << 20;
  ASSIGN_OR_RETURN(std::string text, ReadFile(path, kMaxConfigBytes));
  RETURN_IF_ERROR(Annotate(BlankComments(text), path));
  ASSIGN_OR_RETURN(Json file, Json::Parse(text, path));
  if (!file.IsObject()) return Invalid(file.Where(), " must be an object, not ", file.Brief());
  return file;
}

}  // namespace sardine::cli

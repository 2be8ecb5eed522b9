#include "engine/text/steps.h"

#include "base/json_writer.h"
#include "base/status.h"
#include "base/utf8.h"

namespace sardine::text {
namespace {

// Pre-tokenizers call one another, so their number is a depth of stack.
constexpr int kMaxSteps = 32;

absl::Status Flatten(const Json& step, std::string_view list_key,
                     absl::FunctionRef<absl::Status(const std::string&, const Json&)> visit) {
  ASSIGN_OR_RETURN(const std::string type, step["type"].String());
  if (type != "Sequence") return visit(type, step);
  const Json members = step[list_key];
  if (members.IsNull()) return Invalid(members.Where(), " is missing");
  return members.ForEach([&](const Json& member) { return Flatten(member, list_key, visit); });
}

}  // namespace

absl::Status ForEachStep(const Json& stage, std::string_view list_key,
                         absl::FunctionRef<absl::Status(const std::string&, const Json&)> visit) {
  if (stage.IsNull()) return absl::OkStatus();
  int count = 0;
  return Flatten(stage, list_key, [&](const std::string& type, const Json& step) {
    if (++count > kMaxSteps) return Invalid(stage.Where(), " has more than ", kMaxSteps, " steps");
    return visit(type, step);
  });
}

absl::Status UnsupportedValue(const Json& value) {
  return Unsupported(value.Where(), " ", value.Brief(), " is not supported");
}

absl::StatusOr<std::string> ReadChar(const Json& value) {
  ASSIGN_OR_RETURN(std::string text, value.String());
  if (text.empty() || CharSize(FirstChar(text)) != text.size()) {
    return Invalid(value.Where(), " must be one character, not ", value.Brief());
  }
  return text;
}

absl::StatusOr<Metaspace> Metaspace::FromJson(const Json& step) {
  Metaspace metaspace;
  ASSIGN_OR_RETURN(metaspace.replacement, ReadChar(step["replacement"]));
  ASSIGN_OR_RETURN(metaspace.split, step["split"].BoolOr(true));
  // Older files have add_prefix_space in place of prepend_scheme.
  ASSIGN_OR_RETURN(const bool add_prefix_space, step["add_prefix_space"].BoolOr(true));
  ASSIGN_OR_RETURN(const std::string scheme,
                   step["prepend_scheme"].StringOr(add_prefix_space ? "always" : "never"));
  if (scheme == "never") {
    metaspace.prepend = Prepend::kNever;
  } else if (!add_prefix_space) {
    return Invalid(step.Where(), ": add_prefix_space contradicts prepend_scheme");
  } else if (scheme == "first") {
    metaspace.prepend = Prepend::kFirst;
  } else if (scheme != "always") {
    return UnsupportedValue(step["prepend_scheme"]);
  }
  return metaspace;
}

std::string JsonText(std::string_view text) { return JsonWriter().String(text).Take(); }

std::string ReplaceAll(std::string_view text, std::string_view from, std::string_view to) {
  std::string out;
  for (size_t at = text.find(from); at != std::string_view::npos; at = text.find(from)) {
    out.append(text.substr(0, at)).append(to);
    text.remove_prefix(at + from.size());
  }
  out += text;
  return out;
}

}  // namespace sardine::text

#include "engine/text/post_processor.h"

#include <string>
#include <utility>

#include "engine/text/steps.h"
#include "kernels/base/status.h"

namespace sardine {
namespace {

constexpr size_t kMaxIds = 256;

absl::Status AppendIds(const Json& ids, int32_t vocabulary_size, std::vector<int32_t>& out) {
  if (!ids.IsArray()) return Invalid(ids.Where(), " must be an array");
  if (out.size() + ids.size() > kMaxIds) {
    return Invalid(ids.Where(), " makes the template add more than ", kMaxIds, " tokens");
  }
  return ids.ForEach([&](const Json& id) {
    ASSIGN_OR_RETURN(out.emplace_back(), id.Int(0, vocabulary_size - 1));
    return absl::OkStatus();
  });
}

absl::StatusOr<PostProcessor> ReadTemplate(const Json& step, int32_t vocabulary_size) {
  PostProcessor result;
  int texts = 0;
  RETURN_IF_ERROR(step["single"].ForEach([&](const Json& item) {
    if (item.Has("Sequence")) {
      ++texts;
      ASSIGN_OR_RETURN(const std::string name, item["Sequence"]["id"].String());
      return name == "A" ? absl::OkStatus() : UnsupportedValue(item["Sequence"]["id"]);
    }
    ASSIGN_OR_RETURN(const std::string name, item["SpecialToken"]["id"].String());
    return AppendIds(step["special_tokens"][name]["ids"], vocabulary_size,
                     texts == 0 ? result.before : result.after);
  }));
  if (texts != 1) return Unsupported(step["single"].Where(), " must hold the text exactly once");
  return result;
}

}  // namespace

absl::StatusOr<PostProcessor> PostProcessor::FromJson(const Json& json, int32_t vocabulary_size) {
  PostProcessor result;
  bool has_template = false;
  RETURN_IF_ERROR(ForEachStep(json, "processors", [&](const std::string& type, const Json& step) {
    if (type == "ByteLevel") return absl::OkStatus();  // It moves offsets and changes no id.
    if (type != "TemplateProcessing") return UnsupportedValue(step["type"]);
    if (std::exchange(has_template, true)) {
      return Unsupported(step.Where(), ": a second TemplateProcessing is not supported");
    }
    ASSIGN_OR_RETURN(result, ReadTemplate(step, vocabulary_size));
    return absl::OkStatus();
  }));
  return result;
}

}  // namespace sardine

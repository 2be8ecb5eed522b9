#include "engine/text/post_processor.h"

#include <algorithm>
#include <string>
#include <utility>

#include "base/status.h"
#include "engine/text/steps.h"

namespace sardine::text {
namespace {

using Template = PostProcessor::Template;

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

absl::StatusOr<Template> ReadTemplate(const Json& step, bool pair, int32_t vocabulary_size) {
  const Json items = step[pair ? "pair" : "single"];
  Template result;
  RETURN_IF_ERROR(items.ForEach([&](const Json& item) {
    const bool is_text = item.Has("Sequence");
    const Json body = item[is_text ? "Sequence" : "SpecialToken"];
    ASSIGN_OR_RETURN(const std::string name, body["id"].String());
    ASSIGN_OR_RETURN(const int64_t type, body["type_id"].IntOr(0, 0, INT32_MAX));
    if (type > (pair ? 1 : 0) || (type == 0 && result.type_zero_items != SIZE_MAX)) {
      return Unsupported(items.Where(), ": token types must be 0", pair ? " and then 1" : "");
    }
    if (type == 1) result.type_zero_items = std::min(result.type_zero_items, result.items.size());
    if (!is_text) {
      return AppendIds(step["special_tokens"][name]["ids"], vocabulary_size, result.items);
    }
    if (name != "A" && !(pair && name == "B")) return UnsupportedValue(body["id"]);
    result.items.push_back(name == "A" ? Template::kFirst : Template::kSecond);
    return absl::OkStatus();
  }));
  if (std::ranges::count(result.items, Template::kFirst) != 1 ||
      (pair && std::ranges::count(result.items, Template::kSecond) != 1)) {
    return Unsupported(items.Where(), " must hold ", pair ? "each" : "the", " text exactly once");
  }
  return result;
}

// From ["token", id].
absl::StatusOr<int32_t> ReadTokenId(const Json& json, int32_t vocabulary_size) {
  if (!json.IsArray() || json.size() != 2) {
    return Invalid(json.Where(), " must be a token and its id, not ", json.Brief());
  }
  Json last = json;
  RETURN_IF_ERROR(json.ForEach([&](const Json& element) {
    last = element;
    return absl::OkStatus();
  }));
  return last.Int(0, vocabulary_size - 1);
}

absl::StatusOr<PostProcessor> ReadStep(const std::string& type, const Json& step,
                                       int32_t vocabulary_size) {
  if (type == "BertProcessing" || type == "RobertaProcessing") {
    ASSIGN_OR_RETURN(const int32_t cls, ReadTokenId(step["cls"], vocabulary_size));
    ASSIGN_OR_RETURN(const int32_t sep, ReadTokenId(step["sep"], vocabulary_size));
    return type == "BertProcessing" ? PostProcessor::Bert(cls, sep)
                                    : PostProcessor::Roberta(cls, sep);
  }
  if (type != "TemplateProcessing") return UnsupportedValue(step["type"]);
  PostProcessor result;
  ASSIGN_OR_RETURN(result.single, ReadTemplate(step, /*pair=*/false, vocabulary_size));
  if (!step["pair"].IsNull()) {
    ASSIGN_OR_RETURN(result.pair, ReadTemplate(step, /*pair=*/true, vocabulary_size));
  }
  return result;
}

}  // namespace

absl::StatusOr<PostProcessor> PostProcessor::FromJson(const Json& json, int32_t vocabulary_size) {
  PostProcessor result;
  bool has_template = false;
  RETURN_IF_ERROR(ForEachStep(json, "processors", [&](const std::string& type, const Json& step) {
    if (type == "ByteLevel") return absl::OkStatus();  // It moves offsets and changes no id.
    ASSIGN_OR_RETURN(result, ReadStep(type, step, vocabulary_size));
    if (std::exchange(has_template, true)) {
      return Unsupported(step.Where(), ": a second ", type, " is not supported");
    }
    return absl::OkStatus();
  }));
  return result;
}

PostProcessor PostProcessor::Bert(int32_t cls, int32_t sep) {
  return {.single = {{cls, Template::kFirst, sep}},
          .pair = {{cls, Template::kFirst, sep, Template::kSecond, sep}, 3}};
}

PostProcessor PostProcessor::Roberta(int32_t cls, int32_t sep) {
  return {.single = {{cls, Template::kFirst, sep}},
          .pair = {{cls, Template::kFirst, sep, sep, Template::kSecond, sep}}};
}

}  // namespace sardine::text

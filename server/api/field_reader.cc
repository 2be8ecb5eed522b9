#include "server/api/field_reader.h"

#include <algorithm>
#include <cfloat>

#include "base/error_details.h"

namespace sardine::api {

FieldReader::FieldReader(Json object) : object_(std::move(object)) {
  if (!object_.IsObject()) Check(Invalid("the body must be a JSON object, not ", object_.Brief()));
}

Json FieldReader::Take(std::string_view name) {
  known_.push_back(name);
  return object_[name];
}

void FieldReader::Check(const absl::Status& status) { status_.Update(status); }

void FieldReader::Fail(const Json& value, absl::StatusCode code, std::string_view error) {
  if (!ok()) return;
  const std::string where = value.Where();
  std::string path = where == kDocument ? where : where.substr(kDocument.size() + 2);
  status_ = ErrorDetails::Of(Field::AsSent(std::move(path)), " ", error).ToStatus(code);
}

void FieldReader::Limit(const Json& list, size_t limit, std::string_view unit) {
  if (list.size() <= limit) return;
  Fail(list, absl::StatusCode::kInvalidArgument,
       Cat("has ", list.size(), " ", unit, "; the limit is ", limit));
}

void FieldReader::Expect(const Json& value, std::string_view kind) {
  if (!ok()) return;
  Fail(value, absl::StatusCode::kInvalidArgument, Cat("must be ", kind, ", not ", value.Brief()));
}

void FieldReader::Refuse(const Json& value, std::string_view why) {
  Fail(value, absl::StatusCode::kUnimplemented, Cat("is not supported", why));
}

void FieldReader::RefuseType(const Json& object, std::string_view supported) {
  if (ok()) Refuse(object, Cat(": its type must be ", supported, ", not ", object["type"].Brief()));
}

Json FieldReader::Required(Json value) {
  if (value.IsNull()) Fail(value, absl::StatusCode::kInvalidArgument, "is required");
  return value;
}

std::optional<bool> FieldReader::Bool(const Json& value) {
  if (value.IsBool()) return *value.Bool();
  if (!value.IsNull()) Expect(value, "true or false");
  return std::nullopt;
}

std::optional<int64_t> FieldReader::Int(const Json& value) {
  // A failure searches the document for its path, so there must be only one.
  if (value.IsNull() || !ok()) return std::nullopt;
  if (const auto integer = value.Int(INT64_MIN, INT64_MAX); integer.ok()) return *integer;
  Expect(value, value.IsNumber() ? "an integer of magnitude below 2^63" : "an integer");
  return std::nullopt;
}

std::optional<float> FieldReader::Float(const Json& value) {
  if (value.IsNumber()) {
    return static_cast<float>(std::clamp<double>(*value.Number(), -FLT_MAX, FLT_MAX));
  }
  if (!value.IsNull()) Expect(value, "a number");
  return std::nullopt;
}

std::optional<std::string> FieldReader::String(const Json& value) {
  if (value.IsString()) return *value.String();
  if (!value.IsNull()) Expect(value, "a string");
  return std::nullopt;
}

std::optional<std::string> FieldReader::OneOf(const Json& value,
                                              std::initializer_list<std::string_view> words) {
  std::optional<std::string> word = String(value);
  if (!word || std::ranges::count(words, *word) > 0) return word;
  std::string list;
  for (const std::string_view& known : words) {
    list += Cat(list.empty() ? "" : &known + 1 == words.end() ? " or " : ", ", "\"", known, "\"");
  }
  Expect(value, list);
  return std::nullopt;
}

std::vector<std::string> FieldReader::Strings(const Json& array, size_t limit) {
  std::vector<std::string> strings;
  if (array.IsNull()) return strings;
  if (array.IsArray()) Limit(array, limit);
  ForEach(array, [&](const Json& text) { strings.push_back(RequiredString(text)); });
  return strings;
}

std::vector<int64_t> FieldReader::Ids(const Json& value, size_t limit) {
  std::vector<int64_t> ids;
  if (!value.IsNull() && !value.IsArray()) Expect(value, "an array of token ids");
  Limit(value, limit);
  if (!ok()) return ids;
  ids.reserve(value.size());
  Check(value.ForEach([&](const Json& id) {
    if (id.IsNull()) Expect(id, "an integer");
    ids.push_back(Int(id).value_or(0));
    return status_;
  }));
  return ids;
}

std::vector<service::Input> FieldReader::Inputs(const Json& value) {
  std::vector<service::Input> inputs;
  if (value.IsString()) {
    inputs.emplace_back(*value.String());
    return inputs;
  }
  if (!value.IsArray() || value.size() == 0) {
    Expect(value, "a string, or an array with at least one string, token id or array of ids");
    return inputs;
  }
  bool one_list = false;
  Check(value.ForEach([&](const Json& input) {
    one_list = one_list || (inputs.empty() && input.IsNumber());
    if (one_list) return absl::OkStatus();
    if (inputs.size() == engine::kMaxInputs) {
      Limit(value, engine::kMaxInputs);
    } else if (input.IsString()) {
      inputs.emplace_back(*input.String());
    } else if (input.IsArray()) {
      inputs.emplace_back(Ids(input));
    } else {
      Expect(input, "a string or an array of token ids");
    }
    return status_;
  }));
  if (one_list) inputs.emplace_back(Ids(value));
  return inputs;
}

void FieldReader::ForEach(const Json& array, absl::FunctionRef<void(const Json&)> visit) {
  if (!array.IsArray()) Expect(array, "an array");
  if (!ok()) return;
  Check(array.ForEach([&](const Json& element) {
    visit(element);
    return status_;
  }));
}

void FieldReader::Ignore(std::initializer_list<std::string_view> names) {
  known_.insert(known_.end(), names);
}

void FieldReader::RefuseUnless(std::initializer_list<UnsupportedOption> options) {
  for (const UnsupportedOption& option : options) {
    known_.push_back(option.name);
    const Json value = object_[option.name];
    if (value.IsNull() || !ok()) continue;
    // Brief would tell 1.0 from 1.
    const std::string text = value.IsNumber() ? Cat(*value.Number()) : value.Brief();
    const bool whole = !value.IsNumber() || value.Int(INT64_MIN, INT64_MAX).ok();
    if (text != option.harmless || !whole) Refuse(value, Cat(", except as ", option.harmless));
  }
}

void FieldReader::RefuseOthers(const Json& object, const std::vector<std::string_view>& known) {
  if (!object.IsNull() && !object.IsObject()) Expect(object, "an object");
  if (!ok()) return;
  Check(object.ForEachMember([&](const std::string& key, const Json& value) {
    if (!value.IsNull() && std::find(known.begin(), known.end(), key) == known.end()) Refuse(value);
    return status_;
  }));
}

absl::Status FieldReader::Finish() {
  RefuseOthers(object_, known_);
  return status_;
}

}  // namespace sardine::api

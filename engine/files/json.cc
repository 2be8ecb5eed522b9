#include "engine/files/json.h"

#include <cmath>

#include <nlohmann/json.hpp>

#include "engine/files/file.h"
#include "kernels/base/status.h"

namespace sardine {

struct Json::Document {
  std::string name;
  nlohmann::json root;
};

namespace {

// The largest tokenizer.json files in use are about 35 MB.
constexpr int64_t kMaxFileBytes = int64_t{256} << 20;

bool TooDeep(std::string_view text) {
  int depth = 0;
  bool in_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (in_string) {
      if (c == '\\') ++i;
      in_string = c != '"';
    } else if (c == '"') {
      in_string = true;
    } else if (c == '[' || c == '{') {
      if (++depth > Json::kMaxDepth) return true;
    } else if (c == ']' || c == '}') {
      --depth;
    }
  }
  return false;
}

std::string KeyStep(std::string_view key) {
  const std::string quoted = Quote(key);
  return quoted.size() == key.size() + 2 ? Cat(".", key) : Cat(".", quoted);
}

// Whether `target` lies within `node`; if so, `path` leads there.
bool FindPath(const nlohmann::json& node, const nlohmann::json* target, std::string& path) {
  if (&node == target) return true;
  if (!node.is_structured()) return false;
  int64_t index = 0;
  for (auto child = node.begin(); child != node.end(); ++child, ++index) {
    if (!FindPath(*child, target, path)) continue;
    path.insert(0, node.is_object() ? KeyStep(child.key()) : Cat("[", index, "]"));
    return true;
  }
  return false;
}

// The parser's message without its error number and without the raw bytes that it read last.
std::string Explain(const nlohmann::json::exception& error) {
  std::string_view message = error.what();
  message.remove_prefix(message.find("] ") + 2);
  return std::string(message.substr(0, std::min<size_t>(message.find("; last read"), 200)));
}

}  // namespace

Json::Json() : document_(std::make_shared<Document>()), value_(&document_->root) {}

absl::StatusOr<Json> Json::Parse(std::string_view text, std::string name) {
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) {
    return Invalid(name, ": saved as UTF-16; save it as UTF-8");
  }
  if (TooDeep(text)) return Invalid(name, ": nested more than ", kMaxDepth, " deep");
  auto document = std::make_shared<Document>();
  try {
    document->root = nlohmann::json::parse(text);
  } catch (const nlohmann::json::exception& error) {
    return Invalid(name, ": not valid JSON: ", Explain(error));
  }
  document->name = std::move(name);
  return Json(document, &document->root);
}

absl::StatusOr<Json> Json::Load(const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(const std::string text, ReadFile(path, kMaxFileBytes));
  ASSIGN_OR_RETURN(Json json, Parse(text, path.string()));
  if (!json.IsObject()) return json.MustBe("an object");
  return json;
}

absl::StatusOr<Json> Json::LoadIfPresent(const std::filesystem::path& path) {
  if (!Exists(path)) return Json();
  return Load(path);
}

bool Json::IsNull() const { return !missing_.empty() || value_->is_null(); }
bool Json::IsBool() const { return missing_.empty() && value_->is_boolean(); }
bool Json::IsNumber() const { return missing_.empty() && value_->is_number(); }
bool Json::IsString() const { return missing_.empty() && value_->is_string(); }
bool Json::IsArray() const { return missing_.empty() && value_->is_array(); }
bool Json::IsObject() const { return missing_.empty() && value_->is_object(); }

bool Json::Has(std::string_view key) const { return IsObject() && value_->contains(key); }

Json Json::operator[](std::string_view key) const {
  if (Has(key)) return {document_, &*value_->find(key)};
  Json member = *this;
  member.missing_ += KeyStep(key);
  return member;
}

size_t Json::size() const { return IsArray() || IsObject() ? value_->size() : 0; }

absl::StatusOr<bool> Json::Bool() const {
  if (!IsBool()) return MustBe("true or false");
  return value_->get<bool>();
}

absl::StatusOr<int64_t> Json::Int(int64_t min, int64_t max) const {
  if (IsNumber()) {
    const double number = value_->get<double>();
    if (number == std::floor(number) && std::abs(number) < 0x1p63) {
      const int64_t integer = value_->get<int64_t>();
      if (integer >= min && integer <= max) return integer;
    }
  }
  return MustBe(Cat("an integer from ", min, " to ", max));
}

absl::StatusOr<double> Json::Number() const {
  if (!IsNumber()) return MustBe("a number");
  return value_->get<double>();
}

absl::StatusOr<std::string> Json::String() const {
  if (!IsString()) return MustBe("a string");
  return value_->get<std::string>();
}

absl::StatusOr<bool> Json::BoolOr(bool fallback) const { return IsNull() ? fallback : Bool(); }

absl::StatusOr<int64_t> Json::IntOr(int64_t fallback, int64_t min, int64_t max) const {
  return IsNull() ? fallback : Int(min, max);
}

absl::StatusOr<double> Json::NumberOr(double fallback) const {
  return IsNull() ? fallback : Number();
}

absl::StatusOr<std::string> Json::StringOr(std::string_view fallback) const {
  return IsNull() ? std::string(fallback) : String();
}

absl::Status Json::ForEach(absl::FunctionRef<absl::Status(const Json&)> visit) const {
  if (IsNull()) return absl::OkStatus();
  if (!IsArray()) return MustBe("an array");
  for (const nlohmann::json& element : *value_) RETURN_IF_ERROR(visit(Json(document_, &element)));
  return absl::OkStatus();
}

absl::Status Json::ForEachMember(
    absl::FunctionRef<absl::Status(const std::string& key, const Json&)> visit) const {
  if (IsNull()) return absl::OkStatus();
  if (!IsObject()) return MustBe("an object");
  for (auto member = value_->begin(); member != value_->end(); ++member) {
    RETURN_IF_ERROR(visit(member.key(), Json(document_, &*member)));
  }
  return absl::OkStatus();
}

std::string Json::Brief() const {
  constexpr size_t kMaxBytes = 80;
  if (IsNull()) return "null";
  const std::string text = value_->dump(-1, ' ', /*ensure_ascii=*/true);
  return text.size() <= kMaxBytes ? text : text.substr(0, kMaxBytes) + "...";
}

std::string Json::Where() const {
  std::string path;
  FindPath(document_->root, value_, path);
  path += missing_;
  if (path.starts_with('.')) path.erase(0, 1);
  return path.empty() ? document_->name : Cat(document_->name, ": ", path);
}

absl::Status Json::MustBe(std::string_view kind) const {
  if (!missing_.empty()) return Invalid(Where(), " is missing");
  return Invalid(Where(), " must be ", kind, ", not ", Brief());
}

}  // namespace sardine

#include "base/json.h"

#include <cmath>

#include "base/error_details.h"
#include "base/file.h"
#include "base/json_tree.h"
#include "base/status.h"

namespace sardine {
namespace {

using Kind = JsonTree::Kind;

// The largest tokenizer.json files in use are about 35 MB.
constexpr int64_t kMaxFileBytes = int64_t{256} << 20;

std::string KeyStep(std::string_view key) { return Cat(".", QuoteIfOdd(key)); }

// The way from the root to `target`.
std::string PathTo(const JsonTree& tree, uint32_t target) {
  std::string path;
  for (uint32_t node = 0; node != target;) {
    const auto holds = [&](uint32_t child) { return child <= target && target < tree.End(child); };
    int64_t index = 0;
    if (tree[node].kind == Kind::kArray) {
      for (++node; !holds(node); node = tree.End(node)) ++index;
      path += Cat("[", index, "]");
    } else {
      while (!holds(tree.MemberValue(node, index))) ++index;
      path += KeyStep(tree.MemberKey(node, index));
      node = tree.MemberValue(node, index);
    }
  }
  return path;
}

const std::shared_ptr<const JsonTree>& NullDocument() {
  static const auto* const document = new std::shared_ptr(JsonTree::Parse("null", "").value());
  return *document;
}

}  // namespace

Json::Json() : document_(NullDocument()), value_(0) {}

absl::StatusOr<Json> Json::Parse(std::string_view text, std::string name) {
  ASSIGN_OR_RETURN(std::shared_ptr<const JsonTree> tree, JsonTree::Parse(text, std::move(name)));
  return Json(std::move(tree), 0);
}

absl::StatusOr<Json> Json::Load(const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(const std::string text, ReadFile(path, kMaxFileBytes));
  ASSIGN_OR_RETURN(std::shared_ptr<const JsonTree> tree,
                   JsonTree::Parse(text, path.string(), JsonTree::Dialect::kPython));
  Json json(std::move(tree), 0);
  if (!json.IsObject()) return json.MustBe("an object");
  return json;
}

absl::StatusOr<Json> Json::LoadIfPresent(const std::filesystem::path& path) {
  if (!Exists(path)) return Json();
  return Load(path);
}

bool Json::IsNull() const { return !missing_.empty() || (*document_)[value_].kind == Kind::kNull; }
bool Json::IsBool() const { return !IsNull() && (*document_)[value_].kind == Kind::kBool; }
bool Json::IsString() const { return !IsNull() && (*document_)[value_].kind == Kind::kString; }
bool Json::IsArray() const { return !IsNull() && (*document_)[value_].kind == Kind::kArray; }
bool Json::IsObject() const { return !IsNull() && (*document_)[value_].kind == Kind::kObject; }

bool Json::IsInteger() const {
  const Kind kind = (*document_)[value_].kind;
  return !IsNull() && (kind == Kind::kNegative || kind == Kind::kUnsigned);
}

bool Json::IsNumber() const {
  return IsInteger() || (!IsNull() && (*document_)[value_].kind == Kind::kFloat);
}

bool Json::Has(std::string_view key) const {
  return IsObject() && document_->Find(value_, key).has_value();
}

Json Json::operator[](std::string_view key) const {
  if (IsObject()) {
    if (const auto found = document_->Find(value_, key)) return {document_, *found};
  }
  Json member = *this;
  member.missing_ += KeyStep(key);
  return member;
}

size_t Json::size() const { return IsArray() || IsObject() ? (*document_)[value_].size : 0; }

absl::StatusOr<bool> Json::Bool() const {
  if (!IsBool()) return MustBe("true or false");
  return (*document_)[value_].natural != 0;
}

absl::StatusOr<int64_t> Json::Int(int64_t min, int64_t max) const {
  const JsonTree::Node& node = (*document_)[value_];
  std::optional<int64_t> integer;
  if (IsInteger()) {
    if (node.kind == Kind::kNegative || node.natural <= INT64_MAX) {
      integer = static_cast<int64_t>(node.natural);
    }
  } else if (IsNumber() && node.real == std::floor(node.real) && std::abs(node.real) < 0x1p63) {
    integer = static_cast<int64_t>(node.real);
  }
  if (integer && *integer >= min && *integer <= max) return *integer;
  return MustBe(Cat("an integer from ", min, " to ", max));
}

absl::StatusOr<uint64_t> Json::Uint64() const {
  const JsonTree::Node& node = (*document_)[value_];
  if (IsInteger() && node.kind == Kind::kUnsigned) return node.natural;
  if (const absl::StatusOr<int64_t> whole = Int(0, INT64_MAX); whole.ok()) return *whole;
  return MustBe(Cat("an integer from 0 to ", UINT64_MAX));
}

absl::StatusOr<double> Json::Number() const {
  if (!IsNumber()) return MustBe("a number");
  const JsonTree::Node& node = (*document_)[value_];
  if (node.kind == Kind::kFloat) return node.real;
  if (node.kind == Kind::kUnsigned) return static_cast<double>(node.natural);
  return static_cast<double>(static_cast<int64_t>(node.natural));
}

absl::StatusOr<std::string> Json::String() const {
  if (!IsString()) return MustBe("a string");
  return std::string(document_->String(value_));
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
  Json element(document_, value_ + 1);
  for (const uint32_t end = document_->End(value_); element.value_ < end;
       element.value_ = document_->End(element.value_)) {
    RETURN_IF_ERROR(visit(element));
  }
  return absl::OkStatus();
}

absl::Status Json::ForEachMember(
    absl::FunctionRef<absl::Status(const std::string& key, const Json&)> visit) const {
  if (IsNull()) return absl::OkStatus();
  if (!IsObject()) return MustBe("an object");
  Json member = *this;
  for (size_t i = 0, count = size(); i < count; ++i) {
    member.value_ = document_->MemberValue(value_, i);
    RETURN_IF_ERROR(visit(document_->MemberKey(value_, i), member));
  }
  return absl::OkStatus();
}

std::string Json::Compact() const {
  if (IsNull()) return "null";
  std::string text;
  document_->Dump(value_, text.max_size() / 2, text);
  return text;
}

std::string Json::Brief() const {
  constexpr size_t kMaxBytes = 80;
  if (IsNull()) return "null";
  std::string text;
  document_->Dump(value_, kMaxBytes, text);
  return text.size() <= kMaxBytes ? text : text.substr(0, kMaxBytes) + "...";
}

Json Json::Detached() const { return IsNull() ? Json() : Json(document_->Copy(value_), 0); }

int64_t Json::DocumentBytes() const { return document_ == NullDocument() ? 0 : document_->Bytes(); }

std::string Json::Where() const {
  std::string path = PathTo(*document_, value_) + missing_;
  if (path.starts_with('.')) path.erase(0, 1);
  return path.empty() ? document_->name() : Cat(document_->name(), ": ", path);
}

absl::Status Json::MustBe(std::string_view kind) const {
  if (!missing_.empty()) return InvalidField(Field::AsSent(Where()), " is missing");
  return InvalidField(Field::AsSent(Where()), " must be ", kind, ", not ", Brief());
}

}  // namespace sardine

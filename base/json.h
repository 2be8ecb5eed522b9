// A checked, read-only view of JSON. It never throws, and it keeps nlohmann/json.hpp, which is slow
// to compile, in one source file.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"

namespace sardine {

class JsonTree;

// A value within a document, which it keeps alive. A missing member reads as null. Errors name the
// document and the path to the value, as in `config.json: rope_scaling.factor must be a number`.
class Json {
 public:
  static constexpr int kMaxDepth = 64;

  // Null, in no document.
  Json();

  // `name` says where the text came from. A UTF-8 byte order mark is skipped. Time and memory
  // are linear in the text. As in Python, a repeated key keeps its first place and its last value.
  static absl::StatusOr<Json> Parse(std::string_view text, std::string name);

  // One of a model's files, which holds one JSON object. Python wrote it, so it may have NaN,
  // Infinity and -Infinity. Those are of no type: reading one is an error, and Brief names it.
  static absl::StatusOr<Json> Load(const std::filesystem::path& path);

  // As Load, but null if there is no such file.
  static absl::StatusOr<Json> LoadIfPresent(const std::filesystem::path& path);

  bool IsNull() const;
  bool IsBool() const;
  bool IsNumber() const;
  // Written with no point or exponent, and within 64 bits, signed or not.
  bool IsInteger() const;
  bool IsString() const;
  bool IsArray() const;
  bool IsObject() const;

  // Whether this is an object with that member, be it null.
  bool Has(std::string_view key) const;
  Json operator[](std::string_view key) const;
  // The number of an array's elements or of an object's members, else 0.
  size_t size() const;

  absl::StatusOr<bool> Bool() const;
  // 4.0 counts as an integer.
  absl::StatusOr<int64_t> Int(int64_t min, int64_t max) const;
  absl::StatusOr<uint64_t> Uint64() const;
  absl::StatusOr<double> Number() const;
  absl::StatusOr<std::string> String() const;

  // As above, with a value to give for null.
  absl::StatusOr<bool> BoolOr(bool fallback) const;
  absl::StatusOr<int64_t> IntOr(int64_t fallback, int64_t min, int64_t max) const;
  absl::StatusOr<double> NumberOr(double fallback) const;
  absl::StatusOr<std::string> StringOr(std::string_view fallback) const;

  // Visit an array's elements, or an object's members, in the document's order, until `visit`
  // fails. Null has none. Keys live as long as the document.
  absl::Status ForEach(absl::FunctionRef<absl::Status(const Json&)> visit) const;
  absl::Status ForEachMember(
      absl::FunctionRef<absl::Status(const std::string& key, const Json&)> visit) const;

  // The value as compact JSON in ASCII.
  std::string Compact() const;
  // The same, cut to a length that fits in a message.
  std::string Brief() const;

  // A copy in a document of its own, for a value that is to outlive the rest of this one.
  Json Detached() const;
  // About the memory of the whole document that it keeps alive.
  int64_t DocumentBytes() const;

  // Differs between any two values that exist in one document.
  uint32_t place() const { return value_; }

  // "document: path", to start a message with. It searches the document, so it is for errors only.
  std::string Where() const;

 private:
  Json(std::shared_ptr<const JsonTree> document, uint32_t value)
      : document_(std::move(document)), value_(value) {}

  absl::Status MustBe(std::string_view kind) const;

  std::shared_ptr<const JsonTree> document_;
  uint32_t value_;       // Its node. For a missing member, that of the nearest value that exists.
  std::string missing_;  // For a missing member, the path on from `value_`.
};

}  // namespace sardine

#include "base/json_writer.h"

#include <array>
#include <charconv>
#include <cmath>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/json.h"
#include "base/utf8.h"

namespace sardine {
namespace {

using Digits = std::array<char, 32>;

template <typename T>
std::string_view Format(T value, Digits& digits) {
  const char* end = std::to_chars(digits.data(), digits.data() + digits.size(), value).ptr;
  return {digits.data(), static_cast<size_t>(end - digits.data())};
}

template <typename T>
void AppendReal(T value, std::string& out) {
  Digits digits;
  const std::string_view text = std::isfinite(value) ? Format(value, digits) : "null";
  out += text;
  // Without a point it would be read as an integer, and -0 would lose its sign.
  if (text.find_first_of(".en") == std::string_view::npos) out += ".0";
}

void AppendEscaped(char32_t c, std::string& out) {
  if (c == '"' || c == '\\' || c == '\n') {
    out += '\\';
    out += c == '\n' ? 'n' : static_cast<char>(c);
    return;
  }
  absl::StrAppend(&out, "\\u", absl::Hex(c, absl::kZeroPad4));
}

// JSON allows the last three, but some readers of event streams end a line at them.
bool NeedsEscape(char32_t c) {
  return c < 0x20 || c == '"' || c == '\\' || c == 0x85 || c == 0x2028 || c == 0x2029;
}

}  // namespace

void JsonWriter::BeginValue() {
  if (std::exchange(after_value_, true)) text_ += ',';
}

JsonWriter& JsonWriter::Open(char bracket) {
  BeginValue();
  text_ += bracket;
  after_value_ = false;
  return *this;
}

JsonWriter& JsonWriter::Close(char bracket) {
  text_ += bracket;
  after_value_ = true;
  return *this;
}

JsonWriter& JsonWriter::Key(std::string_view key) {
  String(key);
  text_ += ':';
  after_value_ = false;
  return *this;
}

JsonWriter& JsonWriter::String(std::string_view text) {
  BeginValue();
  text_ += '"';
  while (!text.empty()) {
    const Utf8Unit unit = FirstUnit(text);
    const std::string_view bytes =
        unit.kind == Utf8Unit::kChar ? text.substr(0, unit.size) : kReplacementChar;
    if (const char32_t c = FirstChar(bytes); NeedsEscape(c)) {
      AppendEscaped(c, text_);
    } else {
      text_ += bytes;
    }
    text.remove_prefix(unit.size);
  }
  text_ += '"';
  return *this;
}

JsonWriter& JsonWriter::Int(int64_t value) {
  Digits digits;
  return Raw(Format(value, digits));
}

JsonWriter& JsonWriter::Number(double value) {
  BeginValue();
  AppendReal(value, text_);
  return *this;
}

JsonWriter& JsonWriter::Floats(std::span<const float> values) {
  BeginArray();
  for (const float value : values) {
    BeginValue();
    AppendReal(value, text_);
  }
  return EndArray();
}

JsonWriter& JsonWriter::Value(const Json& value) {
  if (value.IsString()) return String(*value.String());
  if (value.IsObject()) return BeginObject().MembersOf(value).EndObject();
  if (!value.IsArray()) return Raw(value.Compact());
  const auto add = [&](const Json& element) {
    Value(element);
    return absl::OkStatus();
  };
  BeginArray();
  value.ForEach(add).IgnoreError();
  return EndArray();
}

JsonWriter& JsonWriter::MembersOf(const Json& object) {
  const auto add = [&](const std::string& key, const Json& value) {
    Key(key).Value(value);
    return absl::OkStatus();
  };
  object.ForEachMember(add).IgnoreError();
  return *this;
}

JsonWriter& JsonWriter::Raw(std::string_view json) {
  BeginValue();
  text_ += json;
  return *this;
}

}  // namespace sardine

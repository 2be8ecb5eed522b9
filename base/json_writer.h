#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>

namespace sardine {

class Json;

// Writes compact JSON, and puts in the commas. Given balanced calls, the text is valid JSON and
// valid UTF-8 whatever the values are.
class JsonWriter {
 public:
  JsonWriter& BeginObject() { return Open('{'); }
  JsonWriter& EndObject() { return Close('}'); }
  JsonWriter& BeginArray() { return Open('['); }
  JsonWriter& EndArray() { return Close(']'); }
  JsonWriter& Key(std::string_view key);

  // Bytes that are not UTF-8 become U+FFFD.
  JsonWriter& String(std::string_view text);
  JsonWriter& Int(int64_t value);
  // Both write the fewest digits that read back as the same value of their type, and null for a
  // value that is not finite.
  JsonWriter& Number(double value);
  JsonWriter& Floats(std::span<const float> values);
  JsonWriter& Null() { return Raw("null"); }
  // A value that is JSON already.
  JsonWriter& Raw(std::string_view json);
  JsonWriter& Value(const Json& value);
  // Those of an object, into the one that is open. Null has none.
  JsonWriter& MembersOf(const Json& object);

  std::string Take() { return std::move(text_); }

 private:
  JsonWriter& Open(char bracket);
  JsonWriter& Close(char bracket);
  void BeginValue();

  std::string text_;
  bool after_value_ = false;
};

}  // namespace sardine

// How a tool call that is not JSON writes its arguments.
#pragma once

#include <array>
#include <string>

namespace sardine::grammar {

struct Notation {
  enum Type { kString, kNumber, kBoolean, kNull, kArray, kObject };

  // Stands for the raw text of a member's key.
  static constexpr char kKey = '\x01';

  // A member is `before`, its value and `after`. Each is read as a ResponseFormat::Marker.
  struct Member {
    bool operator==(const Member&) const = default;

    std::string before;  // With kKey exactly once.
    std::string after;   // If it has kKey too, undeclared keys are not written.
  };

  std::array<Member, 6> members;  // By the Type of the value.
  std::string separator;          // A marker between members.
  // A member's own string is raw text that does not contain `after` without its outer whitespace.
  // Where the schema allows another type with the same markers, the text does not look like a value
  // of that type. Strings within arrays and objects are not bare.
  bool bare_strings = false;
  // True, False, None and single quotes may be written as well as JSON's words and quotes.
  bool python = false;
  // If not empty, every string is raw text between two of this marker, and the keys of objects are
  // bare: {x:<|"|>y<|"|>,n:[1,2]}.
  std::string quote;
};

}  // namespace sardine::grammar

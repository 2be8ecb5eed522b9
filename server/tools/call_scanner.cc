#include "server/tools/call_scanner.h"

#include "absl/strings/ascii.h"

namespace sardine::tools {

CallScanner::Step CallScanner::Push(char c) {
  if (place_ == Place::kValue) return InValue(c);
  if (place_ == Place::kKey) {
    if (c == '"') return EndKey();
    word_ += c;
    return Step::kGoesOn;
  }
  if (absl::ascii_isspace(c)) return Step::kGoesOn;
  if (place_ == Place::kBeforeKey) {
    if (c == '}') return Step::kEnded;
    if (c == '"') place_ = Place::kKey;
    return c == '"' || c == ',' ? Step::kGoesOn : Step::kBroken;
  }
  if (place_ == Place::kBeforeColon) {
    place_ = Place::kBeforeValue;
    return c == ':' ? Step::kGoesOn : Step::kBroken;
  }
  if (member_ == Member::kName && c != '"') return Step::kBroken;
  if (member_ == Member::kArguments && c != '{') return Step::kBroken;
  has_arguments_ = has_arguments_ || member_ == Member::kArguments;
  place_ = Place::kValue;
  return InValue(c);
}

CallScanner::Step CallScanner::EndKey() {
  const std::string key = std::exchange(word_, {});
  place_ = Place::kBeforeColon;
  member_ = Member::kOther;
  if (key == "name" && !name_) member_ = Member::kName;
  if ((key == "arguments" || key == "parameters") && !has_arguments_) member_ = Member::kArguments;
  // Other JSON is soon known for what it is, and so is not held back from a stream.
  const bool expected = member_ != Member::kOther || key == "type" || key == "id";
  return expected || (name_ && has_arguments_) ? Step::kGoesOn : Step::kBroken;
}

CallScanner::Step CallScanner::InValue(char c) {
  bool closes = false;
  if (in_string_) {
    closes = c == '"' && !escaped_;
    escaped_ = c == '\\' && !escaped_;
    in_string_ = !closes;
  } else if (c == '<') {  // A marker, after a bracket too few.
    return Step::kBroken;
  } else if (depth_ == 0 && (c == ',' || c == '}' || c == ']')) {  // After a number or a word.
    place_ = Place::kBeforeKey;
    return Push(c);
  } else {
    in_string_ = c == '"';
    closes = c == '}' || c == ']';
    if (c == '{' || c == '[') ++depth_;
    if (closes) --depth_;
  }
  if (member_ == Member::kName) word_ += c;
  if (member_ == Member::kArguments) arguments_ += c;
  if (closes && depth_ == 0) {
    if (member_ == Member::kName) name_ = word_.substr(1, word_.size() - 2);
    word_.clear();
    place_ = Place::kBeforeKey;
  }
  return Step::kGoesOn;
}

}  // namespace sardine::tools

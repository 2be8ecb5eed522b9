#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>

namespace sardine::tools {

// Reads a call's JSON object a byte at a time, from after its first brace. It finds where the
// arguments end, and does not check them.
class CallScanner {
 public:
  enum class Step {
    kGoesOn,
    kEnded,   // The byte closed the object.
    kBroken,  // The byte cannot be part of a call.
  };

  Step Push(char c);

  // Once it is whole.
  const std::optional<std::string>& name() const { return name_; }
  // Whether they have begun, as "arguments" or "parameters".
  bool has_arguments() const { return has_arguments_; }
  // Their bytes since the last time.
  std::string TakeArguments() { return std::exchange(arguments_, {}); }

 private:
  enum class Place { kBeforeKey, kKey, kBeforeColon, kBeforeValue, kValue };
  enum class Member { kName, kArguments, kOther };

  Step EndKey();
  Step InValue(char c);

  Place place_ = Place::kBeforeKey;
  Member member_ = Member::kOther;
  std::string word_;  // The key so far, or the name with its quotes.
  int64_t depth_ = 0;
  bool in_string_ = false;
  bool escaped_ = false;

  std::optional<std::string> name_;
  bool has_arguments_ = false;
  std::string arguments_;
};

}  // namespace sardine::tools

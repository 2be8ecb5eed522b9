// What each flag of another server comes to. foreign_flags.cc applies the table.
#pragma once

#include <span>
#include <string>
#include <string_view>

namespace sardine::cli {

struct ForeignFlag {
  enum class Takes {
    kNothing,
    kValue,
    kValues,         // Each word up to the next flag.
    kValueIfListed,  // One of `values`, or none.
    kRefusal,        // It has no equal, with any value.
  };

  std::string_view names;  // Separated by spaces.
  Takes takes = Takes::kRefusal;
  // Our flag, or MODEL. Empty if none is needed. With kNothing it may include `=VALUE`.
  std::string_view ours;
  // Separated by spaces. `a=b` replaces a value, `a=` drops the flag for it, `a` passes it on, and
  // `*` passes on any other.
  std::string_view values = "*";
  std::string_view advice;  // For a refusal. Empty if there is nothing to use instead.
  std::string (*normalize)(const std::string& value) = nullptr;  // Before it is looked up.
  bool gives_way = false;  // To another flag for the same setting, wherever that stands.
};

std::span<const ForeignFlag> ForeignFlags();

}  // namespace sardine::cli

// A value that is written with no quotes takes its type from the tool's schema: 42 may be a string.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "engine/grammar/response_format.h"

namespace sardine::tools {

// What a schema says of one value within it. It never fails: what it cannot follow allows any type.
class ValueSchema {
 public:
  using Type = grammar::Notation::Type;

  explicit ValueSchema(const Json& root);

  ValueSchema Member(std::string_view name) const;
  ValueSchema Item() const;

  bool Allows(Type type) const { return (types_ >> type & 1) != 0; }
  bool IsOnly(Type type) const { return types_ == 1U << type; }

  // Whether it allows this value's type, and for a number its being whole or not.
  bool AllowsLike(const Json& value) const;

 private:
  struct Root;

  ValueSchema(std::shared_ptr<Root> root, const std::vector<Json>& schemas);

  // Lists the schema and those that it combines, and gives the types that it allows.
  unsigned Add(const Json& schema);

  std::shared_ptr<Root> root_;
  std::vector<Json> schemas_;
  unsigned types_ = 0;
};

// The JSON for a value's text. That may be JSON or Python, and is else a string.
std::string BareValue(std::string_view text, const ValueSchema& schema);

// The same, where an array or an object may be tags within tags: <item>1</item>, <a>1</a>.
std::string TaggedValue(std::string_view text, const ValueSchema& schema);

}  // namespace sardine::tools

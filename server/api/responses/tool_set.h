// The tools of a request to /v1/responses. The model sees each kind as a plain function.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "server/api/field_reader.h"

namespace sardine::api::responses {

// A tool as the client knows it.
struct Callee {
  enum class Kind {
    kFunction,
    kCustom,  // It takes free text, which the model writes as the one argument.
    kSearch,  // The client's own search for more tools.
  };

  Kind kind = Kind::kFunction;
  std::string name;
  std::string space;  // Its namespace, or empty.

  // The name that the model knows.
  std::string FullName() const;
};

// By their full names.
using Callees = std::map<std::string, Callee>;

inline constexpr char kSearchName[] = "tool_search";

// From a custom tool's text to its function's arguments, and back.
std::string CustomArguments(std::string_view input);
std::string CustomInput(const std::string& arguments);

class ToolSet {
 public:
  struct Entry {
    chat::Tool tool;
    Callee callee;
  };

  // Adds an array of tools, which the request has at `path`. Gives their full names.
  std::vector<std::string> Read(const Json& list, const std::string& path, FieldReader& fields);
  // Adds those of `later`, each in the place of any that has its name.
  void Merge(const ToolSet& later);

  std::vector<chat::Tool> Tools() const;
  Callees Names() const;

 private:
  void ReadFunction(const Json& tool, Callee callee, const std::string& path, FieldReader& fields);
  void ReadNamespace(const Json& group, const std::string& path, FieldReader& fields);

  std::vector<Entry> entries_;
};

// Whether it is a search that only OpenAI's servers can run. Codex offers one unasked and stops at
// an error, so the model is simply not told of it.
bool IsSkipped(const Json& tool);

service::ToolChoice ReadToolChoice(FieldReader& fields);

}  // namespace sardine::api::responses

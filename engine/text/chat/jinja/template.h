// A Jinja interpreter that renders as the sandbox in `transformers` does. See docs/chat.md.
#pragma once

#include <atomic>
#include <memory>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "engine/text/chat/jinja/heap.h"

namespace sardine::jinja {

struct Program;

// Immutable and thread-safe. Errors are InvalidArgument, and name the line.
class Template {
 public:
  // A byte order mark is skipped.
  static absl::StatusOr<Template> Parse(std::string_view source);

  // `define` sets the variables. It runs here so that it may fail as operations on values do. The
  // result starts a buffer in `heap`. Cancelled if the heap's flag is set.
  absl::StatusOr<Text> Render(Heap& heap, absl::FunctionRef<void(Dict& variables)> define) const;

 private:
  explicit Template(std::shared_ptr<const Program> program) : program_(std::move(program)) {}

  std::shared_ptr<const Program> program_;
};

}  // namespace sardine::jinja

#include "engine/text/chat/jinja/template.h"

#include "base/utf8.h"
#include "engine/text/chat/jinja/evaluator.h"
#include "engine/text/chat/jinja/parser.h"

namespace sardine::jinja {
namespace {

absl::Status ToStatus(const Error& error, int line) {
  if (error.cancelled) return absl::CancelledError(error.message);
  return line == 0 ? Invalid(error.message) : Invalid("line ", line, ": ", error.message);
}

}  // namespace

absl::StatusOr<Template> Template::Parse(std::string_view source) {
  if (source.starts_with("\xFF\xFE") || source.starts_with("\xFE\xFF")) {
    return Invalid("saved as UTF-16; save it as UTF-8");
  }
  if (!IsValidUtf8(source)) return Invalid("invalid UTF-8 at byte ", ValidUtf8Prefix(source));
  if (source.starts_with("\xEF\xBB\xBF")) source.remove_prefix(3);
  auto program = std::make_shared<Program>();
  int line = 0;
  try {
    jinja::Parse(source, *program, line);
  } catch (const Error& error) {
    return ToStatus(error, line);
  }
  return Template(std::move(program));
}

absl::StatusOr<Text> Template::Render(Heap& heap,
                                      absl::FunctionRef<void(Dict& variables)> define) const {
  int line = 0;
  try {
    Dict& variables = *heap.NewDict();
    define(variables);
    return Evaluate(*program_, variables, heap, line);
  } catch (const Error& error) {
    return ToStatus(error, line);
  }
}

}  // namespace sardine::jinja

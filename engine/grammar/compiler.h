// From a response format to a constraint. See docs/schemas.md.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/constraint.h"
#include "engine/grammar/response_format.h"
#include "engine/text/tokenizer.h"

namespace sardine::grammar {

struct GrammarCacheSizes {
  int64_t format_bytes = int64_t{64} << 20;
  int64_t mask_bytes = int64_t{64} << 20;
};

// One for each model. Thread-safe. It costs nothing until it is first used.
class GrammarCompiler {
 public:
  // Ids from `vocabulary` on are never allowed. The tokenizer must outlive the compiler and its
  // constraints, which may outlive the compiler. `marker_tokens` are not special, as Qwen's
  // </think> is not, but are treated so: only a marker writes them.
  GrammarCompiler(const text::Tokenizer& tokenizer, int32_t vocabulary,
                  std::vector<int32_t> eos_ids, GrammarCacheSizes sizes = {},
                  std::vector<int32_t> marker_tokens = {});
  ~GrammarCompiler();

  // The point before the first token. With `starts_text` the output is a text of its own, whose
  // start the decoder may strip of a space. Either way the format holds for the text that a
  // Detokenizer gives if it does not skip special tokens. `cancelled` may be null.
  //
  // InvalidArgument if the format is malformed, past a limit or impossible to meet, Unimplemented
  // if it asks for what we do not enforce, and Cancelled when the flag is set.
  absl::StatusOr<engine::Constraint::Ptr> Start(const ResponseFormat& format, bool starts_text,
                                                const std::atomic<bool>* cancelled);

  // The same, or null if that would take more than about 10 ms.
  absl::StatusOr<engine::Constraint::Ptr> StartIfQuick(const ResponseFormat& format,
                                                       bool starts_text);

 private:
  struct State;

  absl::StatusOr<engine::Constraint::Ptr> Compile(const ResponseFormat& format, bool starts_text,
                                                  bool quick, const std::atomic<bool>* cancelled);

  std::unique_ptr<State> state_;
};

}  // namespace sardine::grammar

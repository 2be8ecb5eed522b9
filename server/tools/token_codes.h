// A token that marks something must be told apart from text that only spells it. So on its way to
// the parser it is a code of five bytes that are not UTF-8, and patterns are coded likewise.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "engine/text/tokenizer.h"

namespace sardine::tools {

// The other bytes of a code are those that go on with a character, so nothing starts within it.
inline constexpr char kCodeStart = '\xFF';
inline constexpr size_t kCodeBytes = 5;

std::string CodeOf(int32_t token);

// The tokens that are coded.
class TokenCodes {
 public:
  struct Entry {
    std::string text;
    bool hidden = false;  // Whether it is left out of a reply's text.
  };

  // Adds the special tokens that are in `text`, and with `tags` any token that is a whole tag.
  void AddFrom(std::string_view text, const text::Tokenizer& tokenizer, bool tags = false);
  // Those whose text passes the test are no longer hidden.
  void Show(absl::FunctionRef<bool(std::string_view)> test);

  const std::map<int32_t, Entry>& entries() const { return entries_; }

  // With a code wherever it has the text of one of the tokens.
  std::string Coded(std::string_view text) const;
  // The reverse. It leaves out the hidden ones, unless `all`.
  std::string Spelled(std::string_view coded, bool all) const;

 private:
  std::map<int32_t, Entry> entries_;
};

}  // namespace sardine::tools

#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "server/tools/token_codes.h"

namespace sardine::tools {

// The part of a reply that has not been read. It has whole characters and whole codes.
struct Unread {
  std::string_view text;
  bool ended = false;  // Whether no more will come.
};

enum class Progress {
  kWaits,   // For more text.
  kEnded,   // With the last byte that was taken.
  kBroken,  // The next byte cannot be part of it.
};

// Appends coded text as it stands between the quotes of a JSON string.
void AppendEscaped(std::string_view coded, const TokenCodes& codes, std::string& json);

// Reads one value as it arrives, and writes it as JSON. JSON stays as it is. It also takes Python's
// literals, names with no quotes, and strings between two `quote`s. It finds where the value ends,
// and does not check it.
class LiteralReader {
 public:
  // Both must outlive it. `quote` is coded, and may be empty.
  LiteralReader(const TokenCodes& codes, std::string_view quote) : codes_(&codes), quote_(quote) {}

  // Takes what it can from the start of `unread`.
  Progress Read(Unread& unread, std::string& json);

 private:
  // Each takes a little, and gives how much. It gives 0 to wait, or kStuck.
  size_t InString(const Unread& unread, std::string& json);
  size_t Outside(const Unread& unread, std::string& json);
  size_t Word(const Unread& unread, std::string& json);

  static constexpr size_t kStuck = std::string_view::npos;

  const TokenCodes* codes_;
  std::string_view quote_;
  std::string open_;         // The brackets that are open.
  std::string_view closer_;  // Of the string that is open.
  bool before_name_ = false;
  bool begun_ = false;
};

}  // namespace sardine::tools
